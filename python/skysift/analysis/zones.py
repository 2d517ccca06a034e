"""Named zones and counting lines from a vector file, placed in an image's pixels."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
import shapely.affinity

from skysift.analysis.vectors import Layer, read_layers
from skysift.core.boxes import Floats, Integers
from skysift.core.detections import Detections
from skysift.core.georeference import WGS84, Georeference, reproject
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError

WHOLE_IMAGE = "all"
"""The zone under which objects are counted when there are no zones."""
SEPARATOR = "; "
"""Between the names of the zones that hold one object."""
_MARGIN = 256  # pixels around an image in which its zones are kept: a box's centre can lie outside the image
_STEPS = 64  # straight pieces across an image, for an edge that a change of projection bends

ZoneCounts = Counter[tuple[str, str]]
"""Objects by zone and class."""


@dataclass(frozen=True, eq=False)
class PixelZones:
    """Zones, or lines, in the pixels of one image."""

    names: tuple[str, ...]
    shapes: np.ndarray = field(repr=False)
    """A shapely geometry for each name, empty where the zone is nowhere near the image."""

    @property
    def region(self) -> shapely.Geometry:
        """The ground that any zone covers."""
        return shapely.union_all(self.shapes)

    def outlines(self, window: Window) -> dict[str, list[Floats]]:
        """The (M, 2) closed rings of each zone that has a part in `window`, cut to it."""
        rings = [rings_in(shape, window) for shape in self.shapes]
        return {name: own for name, own in zip(self.names, rings, strict=True) if own}

    def holding(self, points: Floats) -> tuple[Integers, Integers]:
        """The indexes of (N, 2) points and of the zones that hold them, as pairs in order. An edge counts as inside."""
        tree = shapely.STRtree(shapely.points(np.asarray(points, np.float64).reshape(-1, 2)))
        zones, rows = tree.query(self.shapes, predicate="intersects")
        order = np.lexsort((zones, rows))
        return rows[order], zones[order]

    def labels(self, points: Floats) -> np.ndarray:
        """For each of (N, 2) points, the names of the zones that hold it: `north`, `north; staff` or nothing."""
        labels = np.full(len(points), "", object)
        for row, zone in zip(*self.holding(points), strict=True):
            labels[row] += SEPARATOR * bool(labels[row]) + self.names[zone]
        return labels

    def counts(self, points: Floats, classes: Sequence[str]) -> ZoneCounts:
        """Count objects, given as (N, 2) centres and N class names, in each zone that holds them."""
        return Counter((self.names[zone], classes[row]) for row, zone in zip(*self.holding(points), strict=True))


@dataclass(frozen=True, eq=False)
class Zones:
    """Zones, or lines, in their file's own coordinates."""

    path: Path
    names: tuple[str, ...]
    shapes: np.ndarray = field(repr=False)
    """A shapely geometry for each name."""
    crs: pyproj.CRS | None = field(repr=False)

    @classmethod
    def read(cls, path: str | os.PathLike[str], lines: bool = False) -> Zones:
        """Read the polygons of every layer of a vector file.

        A zone is known by its `name` field, or else by its number from 1. Features that share a name are one zone.

        Args:
            path: A local file in any vector format and CRS.
            lines: Read the file's lines, which keep their direction, instead of its polygons.

        Raises:
            InputError: The file cannot be read, or has no geometry of that kind.
        """
        path, dimension = Path(path), 1 if lines else 2
        features = [feature for layer in read_layers(path) for feature in _features(layer, dimension, path)]
        if not features:
            raise InputError(f"{path} has no {'lines' if lines else 'polygons'}")
        crs, taken = features[0][2], {name for name, _, _ in features}
        parts: dict[str, list[shapely.Geometry]] = defaultdict(list)
        for number, (name, pieces, own_crs) in enumerate(features, 1):
            if own_crs is not crs and own_crs != crs:
                raise InputError(f"the layers of {path} are in different coordinate systems: save them in one")
            parts[name or str(number) + " (unnamed)" * (str(number) in taken)] += pieces
        return cls(path, tuple(parts), np.array([_joined(pieces) for pieces in parts.values()], object), crs)

    def on(self, origin: Origin) -> PixelZones:
        """Place the zones in an image. Over an image that has no position, their coordinates are pixels.

        Raises:
            InputError: The zones are on the map and the image is not, or the other way round.
        """
        shapes = self._from_map(origin, origin.georeference) if origin.georeference else self._as_pixels()
        return PixelZones(self.names, shapes)

    @property
    def _could_be_degrees(self) -> bool:
        return bool((np.abs(shapely.total_bounds(self.shapes)) <= (360, 90, 360, 90)).all())

    def _as_pixels(self) -> np.ndarray:
        left, top, right, bottom = shapely.total_bounds(self.shapes)
        if self.crs is None or self.crs.is_engineering:
            on_map = self._could_be_degrees and max(right - left, bottom - top) < 2  # too small to be pixels
        else:  # a GIS gives a new layer its default CRS, EPSG:4326, whatever it is drawn over
            on_map = self._could_be_degrees or not self.crs.is_geographic
        if on_map:
            raise InputError(f"{self.path} is on the map, and the image has no position: give its shapes in pixels")
        # QGIS and ArcGIS show such an image below the x axis.
        return shapely.transform(self.shapes, lambda points: points * (1, -1)) if top + bottom < 0 else self.shapes

    def _crs_over(self, georeference: Georeference) -> pyproj.CRS:
        """The coordinate system that the file means."""
        if georeference.on_earth:
            if self.crs is None and not self._could_be_degrees:
                raise InputError(f"{self.path} names no CRS, and its coordinates are not longitude and latitude")
            if self.crs and self.crs.is_engineering:
                raise InputError(f"{self.path} is on a local grid, and the image is on the map")
            return self.crs or pyproj.CRS(WGS84)
        own = pyproj.CRS(georeference.crs)
        if self.crs and not self.crs.is_engineering and self.crs != own:
            raise InputError(f"{self.path} is in {self.crs.name}, and the image is on a grid of its own, {own.name}")
        return own

    def _from_map(self, origin: Origin, georeference: Georeference) -> np.ndarray:
        crs = self._crs_over(georeference)
        wkt = crs.to_wkt() if georeference.on_earth else georeference.crs

        def to_pixels(points: Floats) -> Floats:
            return georeference.to_pixels(reproject(points, wkt, georeference.crs))

        # Zones are first cut to the image's surroundings: far from there, its projection or its camera means nothing.
        xs, ys = (np.linspace(-_MARGIN, side + _MARGIN, 17) for side in (origin.width, origin.height))
        around = reproject(georeference.to_map(np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)), georeference.crs, wkt)
        around = around[np.isfinite(around).all(1)]
        shapes = np.full(len(self.shapes), shapely.Polygon(), object)
        if len(around) < 3:
            return shapes
        if crs.is_geographic:
            around[:, 0] -= 360 * np.round((around[:, 0] - around[0, 0]) / 360)
        hull = shapely.multipoints(around).convex_hull
        step = hull.length / (4 * _STEPS)
        if crs.is_geographic:  # the file may count longitudes from another meridian, or be cut at 180 degrees
            hull = shapely.union_all([shapely.affinity.translate(hull, turn) for turn in (-360, 0, 360)])
        for index in np.flatnonzero(shapely.intersects(hull, self.shapes)):
            shape = self.shapes[index]
            cut = shape if hull.contains(shape) else shape.intersection(hull)
            if pieces := _pieces(shapely.transform(cut.segmentize(step), to_pixels), shapely.get_dimensions(shape)):
                shapes[index] = _joined(pieces)
        return shapes


def count_by_zone(found: Detections) -> ZoneCounts:
    """Count objects by zone and class. An object counts in each zone that holds its centre."""
    if found.zones is None:
        return Counter((WHOLE_IMAGE, name) for name in found.names)
    counts: ZoneCounts = Counter()
    for part in found.by_image():
        if part.origin and len(part):
            counts += found.zones.on(part.origin).counts(part.boxes[:, :2], part.names)
    return counts


def rings_in(shape: shapely.Geometry, window: Window) -> list[Floats]:
    """The (M, 2) closed rings, holes included, of the part of a zone that is in `window`."""
    polygons = _pieces(shape.intersection(shapely.box(*window)), 2)
    return [shapely.get_coordinates(ring) for polygon in polygons for ring in shapely.get_rings(polygon)]


def _features(layer: Layer, dimension: int, path: Path) -> Iterator[tuple[str, list[shapely.Geometry], Any]]:
    """The name, pieces and CRS of each feature that has lines (dimension 1) or polygons (2)."""
    if not np.isfinite(shapely.get_coordinates(layer.shapes)).all():
        raise InputError(f"{path} has a coordinate that is not a number")
    names = next((column for key, column in layer.fields.items() if key.lower() == "name"), [None] * len(layer.shapes))
    for name, shape in zip(names, layer.shapes, strict=True):
        if pieces := _pieces(shape, dimension):
            yield "" if name is None else str(name).strip().encode(errors="replace").decode(), pieces, layer.crs


def _pieces(shape: shapely.Geometry | None, dimension: int) -> list[shapely.Geometry]:
    """The lines (dimension 1) or polygons (2) in any geometry. A polygon that crosses itself is repaired."""
    if shape is None or shape.is_empty:
        return []
    if hasattr(shape, "geoms"):
        return [piece for part in shape.geoms for piece in _pieces(part, dimension)]
    if shapely.get_dimensions(shape) != dimension:
        return []
    return [shape] if shape.is_valid else _pieces(shapely.make_valid(shape), dimension)


def _joined(pieces: list[shapely.Geometry]) -> shapely.Geometry:
    if len(pieces) == 1:
        return pieces[0]
    return shapely.union_all(pieces) if pieces[0].geom_type == "Polygon" else shapely.multilinestrings(pieces)
