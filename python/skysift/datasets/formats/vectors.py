"""Labelled outlines on the map, from GeoJSON and GeoPackage files."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skysift.core.boxes import Floats
from skysift.core.quiet import ignoring
from skysift.datasets.formats import text
from skysift.errors import InputError

CLASS_FIELDS = ("class", "class_name", "classname", "label", "category", "name", "type", "class_id")
"""In any case. The first that a layer has names its objects' classes."""
_SQLITE_SIGNATURE = b"SQLite format 3\0"


class Layer(NamedTuple):
    path: Path
    crs: str | None
    """As an EPSG code or WKT; None if the file does not say."""
    outlines: list[Floats]
    """(points, 2) for each feature, easting or longitude first."""
    names: list[str]
    difficult: list[bool]


def read_layers(path: Path) -> list[Layer]:
    if path.suffix.lower() == ".gpkg":
        return list(_geopackage_layers(path))
    # Not through GDAL, which would follow a link in the file's `crs`.
    document = text.read_json(path)
    with text.blaming(f"{path} is not a GeoJSON feature collection"):
        crs, features = _named_crs(document.get("crs")), list(document["features"])
    return [_layer(path, path.stem, crs, features)]


def _named_crs(member: dict[str, Any] | None) -> str | None:
    name = member["properties"]["name"] if member else None
    if name is None:
        return None
    if name.upper().endswith("CRS84"):
        return "EPSG:4326"
    if not (match := re.search(r"(EPSG|ESRI)[:/][\d.]*[:/]?(?<=[:/])(\d+)$", name, re.IGNORECASE)):
        raise ValueError(f"its crs must be an EPSG code, not {name[:60]!r}")
    return f"{match[1].upper()}:{match[2]}"


def _geopackage_layers(path: Path) -> Iterator[Layer]:
    import pyogrio.errors
    import pyogrio.raw

    with path.open("rb") as file:  # GDAL goes by content, and some of its formats name files to fetch
        if file.read(len(_SQLITE_SIGNATURE)) != _SQLITE_SIGNATURE:
            raise InputError(f"{path} is not a GeoPackage")
    try:
        for name, shape in pyogrio.list_layers(path.absolute()):
            if shape is not None and ("Polygon" in shape or shape == "Unknown"):
                meta, _, shapes, columns = pyogrio.raw.read(path.absolute(), layer=name, force_2d=True)
                yield _layer(path, name, meta["crs"], _as_features(shapes, columns, meta["fields"]))
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _as_features(shapes: np.ndarray, columns: list[np.ndarray], fields: np.ndarray) -> list[Any]:
    """WKB and columns as GeoJSON features, with their coordinates as they are."""
    import pyogrio.raw

    buffer = io.BytesIO()
    with ignoring(UserWarning):  # that there is no CRS
        pyogrio.raw.write(buffer, shapes, columns, fields, driver="GeoJSON", geometry_type="Unknown", layer="labels")
    return json.loads(buffer.getvalue())["features"]


def _layer(path: Path, layer_name: str, crs: str | None, features: list[Any]) -> Layer:
    with text.blaming(str(path)):
        rows = [{key.lower(): value for key, value in (f.get("properties") or {}).items()} for f in features]
        field = _class_field(rows)
    layer = Layer(path, crs, [], [], [])
    for number, (feature, row) in enumerate(zip(features, rows, strict=True), 1):
        with text.blaming(f"{path}, feature {number}"):
            if (outline := _outline(feature["geometry"])) is not None:
                layer.outlines.append(outline)
                layer.names.append(text.class_name(row.get(field) if field else layer_name))
                layer.difficult.append(text.flag(row.get("difficult")))
    return layer


def _class_field(rows: list[dict[str, Any]]) -> str | None:
    """None where the layer has nothing that could be a class, so that its own name is the class."""
    fields = {key for row in rows for key, value in row.items() if value is not None}
    field = next((name for name in CLASS_FIELDS if name in fields), None)
    if field is None and (others := sorted(fields - {"id", "fid", "objectid", "difficult", "score"})):
        raise ValueError(f"no field is called class or label: rename the one with the classes ({', '.join(others)})")
    return field


def _outline(geometry: dict[str, Any] | None) -> Floats | None:
    """None for the rows without a shape that editing in a GIS leaves behind."""
    if geometry is None or geometry.get("coordinates") == []:
        return None
    if geometry["type"] not in ("Polygon", "MultiPolygon"):
        raise ValueError(f"a label must be a polygon, not a {geometry['type']}")
    polygons = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
    points = [text.numbers((x, y)) for rings in polygons for x, y, *_ in rings[0]]
    if len(points) < 3:
        raise ValueError("a polygon needs at least three points")
    return np.array(points)
