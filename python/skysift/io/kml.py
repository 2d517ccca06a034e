"""KML for Google Earth, with a colour for each class."""

from __future__ import annotations

import html
import re
from typing import Any

from skysift.core.georeference import WGS84
from skysift.errors import OutputError
from skysift.io.layers import Layer, cells
from skysift.reporting.colours import class_colour

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_FIELD_TYPES = {"f": "double", "i": "int", "u": "int"}


def to_kml(layer: Layer, classes: tuple[str, ...] = ()) -> bytes:
    """A placemark for each feature, named by its class. The order of `classes` picks their colours.

    Raises:
        OutputError: The layer is not on Earth.
    """
    layer = layer.in_degrees()
    if layer.crs != WGS84:
        raise OutputError("KML needs longitude and latitude, and the image is not on the map: use geojson or gpkg")
    rows = [dict(zip(layer.columns, row, strict=True)) for row in zip(*map(cells, layer.columns.values()), strict=True)]
    names = dict.fromkeys([*classes, *(row.get("class") for row in rows)])
    styles = {name: number for number, name in enumerate(names)}
    fields = (
        f'<SimpleField name="{_text(name)}" type="{_FIELD_TYPES.get(column.dtype.kind, "string")}"/>'
        for name, column in layer.columns.items()
    )
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2"><Document>',
        *map(_style, styles.values()),
        f'<Schema name="fields" id="fields">{"".join(fields)}</Schema>',
        f"<Folder><name>{_text(layer.name)}</name>",
        *(
            _placemark(row, shape, styles[row.get("class")])
            for row, shape in zip(rows, layer.geometries(), strict=True)
        ),
        "</Folder></Document></kml>\n",
    ]
    return "\n".join(lines).encode()


def _text(value: object) -> str:
    return html.escape(_NOT_XML.sub("\ufffd", str(value)))


def _style(number: int) -> str:
    """The default balloon would show names and fields as HTML, so it is given the description alone."""
    colour = bytes(class_colour(number)[::-1]).hex()  # after its opacity, KML has blue, green and red
    return (
        f'<Style id="class{number}"><LineStyle><color>ff{colour}</color><width>2</width></LineStyle>'
        f"<PolyStyle><color>30{colour}</color></PolyStyle>"
        "<BalloonStyle><text>$[description]</text></BalloonStyle></Style>"
    )


def _placemark(row: dict[str, object], shape: Any, style: int) -> str:
    fields = [(_text(name), _text(value)) for name, value in row.items() if value is not None]
    balloon = "<br>".join(f"{name}: {value}" for name, value in fields)
    data = "".join(f'<SimpleData name="{name}">{value}</SimpleData>' for name, value in fields)
    return (
        f'<Placemark><name>{_text(row.get("class", ""))}</name><Snippet maxLines="0"/>'
        f"<description>{_text(balloon)}</description><styleUrl>#class{style}</styleUrl>"
        f'<ExtendedData><SchemaData schemaUrl="#fields">{data}</SchemaData></ExtendedData>'
        f"{_geometry(shape)}</Placemark>"
    )


def _geometry(shape: Any) -> str:
    if shape is None:
        return ""
    if hasattr(shape, "geoms"):
        return f"<MultiGeometry>{''.join(map(_geometry, shape.geoms))}</MultiGeometry>"
    if shape.geom_type == "Polygon":
        return f"<Polygon><outerBoundaryIs>{_geometry(shape.exterior)}</outerBoundaryIs></Polygon>"
    points = " ".join(f"{longitude:.9f},{latitude:.9f}" for longitude, latitude in shape.coords)
    return f"<{shape.geom_type}><coordinates>{points}</coordinates></{shape.geom_type}>"
