"""GeoJSON: longitude and latitude (RFC 7946) where the image is on the map, or else pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import msgspec
import numpy as np

from skysift.core.detections import Detections
from skysift.errors import OutputError
from skysift.io.features import to_layer
from skysift.io.layers import Layer, cells

_BATCH = 4096  # features that are Python objects at one time
_OPENING, _CLOSING = b'{"type":"FeatureCollection","features":[', b"]}\n"


@contextmanager
def write_geojson(file: BinaryIO) -> Iterator[Callable[[Detections], None]]:
    """Yields a function that appends a result's features to `file`."""
    systems: set[str | None] = set()

    def add(found: Detections) -> None:
        layer = to_layer(found, degrees=True)
        if systems and len(found) and layer.crs not in systems:
            raise OutputError(f"{found.image_name} and the images before it are not all on the map: write them apart")
        for batch in batches(layer):
            file.write((b"," if systems else _OPENING) + msgspec.json.encode(batch)[1:-1])
            systems.add(layer.crs)

    yield add
    file.write(_CLOSING if systems else _OPENING + _CLOSING)


def to_geojson(layer: Layer) -> bytes:
    """Any layer as a whole file."""
    return _OPENING + b",".join(msgspec.json.encode(batch)[1:-1] for batch in batches(layer.in_degrees())) + _CLOSING


def feature_collection(found: Detections) -> dict[str, Any]:
    """The file's content as Python objects."""
    return msgspec.json.decode(to_geojson(to_layer(found, degrees=True)))


def batches(layer: Layer) -> Iterator[list[dict[str, Any]]]:
    """The layer's features, a few thousand at a time."""
    for start in range(0, len(layer.shapes), _BATCH):
        rows = slice(start, start + _BATCH)
        columns = [cells(column[rows]) for column in layer.columns.values()]
        yield [
            {"type": "Feature", "properties": dict(zip(layer.columns, values, strict=True)), "geometry": geometry}
            for geometry, *values in zip(_geometries(replace(layer, shapes=layer.shapes[rows])), *columns, strict=True)
        ]


def _geometries(layer: Layer) -> list[dict[str, Any] | None]:
    if layer.shapes.ndim == 1 or len(layer.across_antimeridian()) or np.isnan(layer.shapes).any():
        return [None if shape is None else shape.__geo_interface__ for shape in layer.geometries()]
    return [{"type": "Polygon", "coordinates": [ring]} for ring in layer.shapes.tolist()]
