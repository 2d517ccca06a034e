"""The objects in a vector file's layers: which features are objects, and of what class."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyproj
import shapely

from skysift.analysis.vectors import Layer
from skysift.datasets.formats import layout, text
from skysift.datasets.formats.collector import NOT_AREAS, Collector
from skysift.errors import InputError

CLASS_FIELDS = ("class", "class_name", "classname", "label", "category", "name", "type", "class_id", "classvalue")
"""In any case. The first that a layer has names its objects' classes."""
UNNAMED_CLASS = "object"
_NOT_CLASSES = re.compile(
    r"[of]?id|objectid|globalid|uuid|difficult|score|(shape_+)?(area|leng|length)|perimeter|(length|width)_m|bearing"
)


class MapObjects(NamedTuple):
    """N objects, in their file's own coordinates."""

    path: Path
    crs: pyproj.CRS | None
    shapes: np.ndarray
    """(N,) shapely geometries."""
    names: list[str]
    difficult: list[bool]


def objects_of(layer: Layer, path: Path, images: ImageNames, collector: Collector) -> MapObjects:
    """Each polygon of a layer is an object, and so is each part of a multipolygon.

    Raises:
        InputError: No field could be the class, or a feature has no class or a coordinate that is no number.
    """
    fields = {key.lower(): values for key, values in layer.fields.items() if any(v is not None for v in values)}
    class_field = next((name for name in CLASS_FIELDS if name in fields), None)
    own_class = None if class_field else images.class_in(layer.name)
    shapes, names, difficult = [], [], []
    for index, shape in enumerate(layer.shapes):
        with text.blaming(place := f"{path}, feature {index + 1}"):
            if not (np.abs(shapely.get_coordinates(shape)) < text.MAX_NUMBER).all():
                raise ValueError("a coordinate is out of range")
            parts = [part for part in shapely.get_parts(shapely.get_parts(shape)) if not part.is_empty]
            polygons = [part for part in parts if part.geom_type == "Polygon"]
            collector.note(NOT_AREAS, place, len(parts) - len(polygons))
            if len(polygons) > 1 and _is_cut_at_antimeridian(shape):
                polygons = [shape]
            collector.note("multipolygons read as an object for each part", place, len(polygons) > 1)
            if polygons:
                name = fields[class_field][index] if class_field else own_class
                shapes += polygons
                names += [text.class_name(int(name) if isinstance(name, float) and name.is_integer() else name)] * len(
                    polygons
                )
                difficult += ["difficult" in fields and text.flag(fields["difficult"][index])] * len(polygons)
    if shapes and own_class and (others := sorted(key for key in fields if not _NOT_CLASSES.fullmatch(key))):
        raise InputError(
            f"{path}: no field is called class or label: rename the one with the classes ({', '.join(others)})"
        )
    return MapObjects(path, layer.crs, np.array(shapes, object), names, difficult)


def _is_cut_at_antimeridian(shape: shapely.Geometry) -> bool:
    """RFC 7946 asks for one object there to be written as two parts."""
    left, _, right, _ = shape.bounds
    return (left, right) == (-180, 180)


class ImageNames:
    """The names of a set's images, which the names of layers may hold."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = set(names)
        self._numbers = {match[0] for name in names if (match := re.search(r"\d+$", name))}

    def class_in(self, name: str) -> str:
        """A layer's name, without what only says which image or split it is for: `cars` for `tile_07_cars`."""
        pieces = re.split(r"([\W_]+)", name)  # words, with what parts them in between
        spans = [(start, end) for start in range(0, len(pieces), 2) for end in range(start + 1, len(pieces) + 1, 2)]
        if images := [(start, end) for start, end in spans if "".join(pieces[start:end]) in self._names]:
            start, end = max(images, key=lambda span: span[1] - span[0])
            del pieces[start:end]
        elif (number := re.search(r"\d+$", name)) and number[0] in self._numbers:
            pieces = re.split(r"([\W_]+)", name[: number.start()])
        return "".join(piece for piece in pieces if not layout.split_named(piece)).strip(" ._-") or UNNAMED_CLASS
