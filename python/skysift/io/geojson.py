"""Detections as GeoJSON: longitude and latitude (RFC 7946) if the image has a georeference, or else pixels."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from skysift.core.boxes import Floats
from skysift.core.detections import Detections
from skysift.errors import OutputError
from skysift.io.features import DEGREE_DECIMALS, columns_of, degrees_of, rings_of

_BATCH = 4096  # features that are Python objects at one time


class GeoJsonWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._started = file, False

    def add(self, found: Detections) -> None:
        for start in range(0, len(found), _BATCH):
            features = json.dumps(list(_features(found[start : start + _BATCH])), separators=(",", ":"))
            self._file.write((b"," if self._started else self._start()) + features[1:-1].encode())

    def finish(self) -> None:
        self._file.write((b"" if self._started else self._start()) + b"]}\n")

    def _start(self) -> bytes:
        self._started = True
        return b'{"type":"FeatureCollection","features":['


def _features(found: Detections) -> Iterator[dict[str, Any]]:
    degrees = degrees_of(found)
    if degrees is None and found.origin and found.origin.georeference:
        raise OutputError(f"GeoJSON needs longitude and latitude, and {found.image_name} is not on Earth: use gpkg")
    columns = columns_of(found, degrees)
    shapes = _polygons(found.corners.round(2)) if degrees is None else _shapes_on_earth(degrees)
    for shape, *row in zip(shapes, *(column.tolist() for column in columns.values()), strict=True):
        yield {"type": "Feature", "properties": dict(zip(columns, row, strict=True)), "geometry": shape}


def _polygons(corners: Floats) -> list[dict[str, Any]]:
    return [{"type": "Polygon", "coordinates": [ring]} for ring in rings_of(corners).tolist()]


def _shapes_on_earth(degrees: Floats) -> list[dict[str, Any]]:
    """A box across the antimeridian is cut in two, or it would be drawn right round the world."""
    degrees = degrees.round(DEGREE_DECIMALS)
    shapes = _polygons(degrees)
    for index in np.flatnonzero(np.ptp(degrees[..., 0], axis=1) > 180):
        (ring,) = rings_of(degrees[index, None] + (degrees[index, :, :1] < 0) * (360, 0))
        halves = _half(ring, -1), _half(ring, 1) - (360, 0)
        parts = [[half.round(DEGREE_DECIMALS).tolist()] for half in halves if len(half) and np.ptp(half[:, 0]) > 0]
        shapes[index] = {"type": "MultiPolygon", "coordinates": parts}
    return shapes


def _half(ring: Floats, side: int) -> Floats:
    """The closed part of a convex ring that is west (-1) or east (1) of longitude 180."""
    points = []
    for (x, y), (next_x, next_y) in pairwise(ring.tolist()):
        if side * (x - 180) >= 0:
            points.append((x, y))
        if (x - 180) * (next_x - 180) < 0:
            points.append((180, y + (next_y - y) * (180 - x) / (next_x - x)))
    return np.reshape(points + points[:1], (-1, 2))
