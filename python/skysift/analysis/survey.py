"""Merging the results of overlapping photos, or of a mosaic's tiles, so that each object appears once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import shapely

from skysift.core.boxes import Floats, bounds, half_axes
from skysift.core.detections import Detections
from skysift.core.georeference import WGS84, Georeference, reproject
from skysift.core.origin import Origin
from skysift.imagery.camera import Camera

if TYPE_CHECKING:
    from skysift.analysis.zones import Zones

SAME_OBJECT = 0.35
"""Two images' boxes of one class are one object if they share this much of the smaller."""
SAME_OBJECT_ANY_CLASS = 0.6
"""Of their union, where the images disagree on the class."""
BORDER_PIXELS, BORDER_SHARE = 1.5, 0.12
"""A box may be cut if it comes that near to its image's border: so many pixels, and that share of its short side."""
_MAX_JOINED_SIZE, _MIN_WHOLE = 1.3, 5
"""Joined parts may be this much longer and wider than nine in ten whole boxes of the class, if there are so many."""


def merge_survey(
    parts: Iterable[Detections], zones: Zones | None = None, note: Callable[[str], None] = lambda _: None
) -> Detections:
    """One table with each object once, and a `source` column that names the image that shows it best.

    Drone photos are read again and aligned by their pixels. Boxes that are not on the map are all kept.

    Args:
        parts: Each image's result.
        zones: Only objects in these are kept, with their `zone`. Search photos whole, and give the zones here: where a
            photo lies is not known well until it is aligned.
        note: Is given a line for each photo that could not be aligned with one that it seems to overlap.

    Raises:
        InputError: A photo can no longer be read.
    """
    tables = _aligned([table for part in parts for table in part.by_image()], note)
    by_map = defaultdict(list)
    for index, table in enumerate(tables):
        if table.origin and (georeference := table.origin.georeference) and len(table):
            by_map[WGS84 if georeference.on_earth else georeference.crs].append(index)
    for indices in by_map.values():
        if len(indices) > 1:
            for index, table in zip(indices, _Sheet([tables[index] for index in indices]).merged(), strict=True):
                tables[index] = table
    if zones is not None:
        tables = [_in_zones(table, zones) for table in tables]
    return Detections.concatenate(table.with_columns(source=table.image_name) for table in tables)


def _aligned(tables: list[Detections], note: Callable[[str], None]) -> list[Detections]:
    indices = [index for index, table in enumerate(tables) if table.origin and _is_photo(table.origin)]
    if len(indices) < 2:
        return tables
    from skysift.analysis.alignment import align  # OpenCV is slow to load
    from skysift.analysis.tie_points import footprint

    photos, blocks = align([cast(Origin, tables[index].origin) for index in indices])
    for index, photo in zip(indices, photos, strict=True):
        tables[index] = replace(tables[index], origin=photo)
    degrees = [cast(Camera, photo.georeference).offsets_to_degrees(footprint(photo)) for photo in photos]
    outlines = np.array([shapely.multipoints(points).convex_hull for points in degrees])
    sizes, loose = np.bincount(blocks), {}
    for first, second in shapely.STRtree(outlines).query(outlines, "intersects").T.tolist():
        is_smaller = (sizes[blocks[first]], blocks[first]) < (sizes[blocks[second]], blocks[second])
        if is_smaller and outlines[first].intersection(outlines[second]).area > outlines[first].area / 10:
            loose[first] = second
    for first, second in loose.items():
        note(f"{photos[first].name} could not be aligned with {photos[second].name}: objects in both may appear twice")
    return tables


def _is_photo(origin: Origin) -> bool:
    return isinstance(origin.georeference, Camera)


def _in_zones(table: Detections, zones: Zones) -> Detections:
    labels = zones.on(cast(Origin, table.origin)).labels(table.boxes[:, :2])
    return replace(table.with_columns(zone=labels)[labels != ""], zones=zones)


class _Sheet:
    """The boxes of several images on one plane. Its arrays have a row for each box."""

    def __init__(self, tables: Sequence[Detections]) -> None:
        self._tables, self._origins = tables, [cast(Origin, table.origin) for table in tables]
        self._images = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        self._boxes = np.vstack([table.boxes for table in tables]).astype(np.float64)
        self._scores = np.concatenate([table.scores for table in tables])
        self._classes = np.unique([name for table in tables for name in table.names], return_inverse=True)[1]
        self._in_photo = np.array([_is_photo(origin) for origin in self._origins])[self._images]
        first = cast(Georeference, self._origins[0].georeference)
        middle = first.to_degrees(np.array([self._origins[0].width, self._origins[0].height]) / 2)
        self._plane = (
            "+proj=aeqd +lon_0={} +lat_0={} +datum=WGS84".format(*np.nan_to_num(middle)) if first.on_earth else ""
        )
        self._corners = np.concatenate([self._to_plane(image, table.corners) for image, table in enumerate(tables)])
        placed = np.isfinite(self._corners).all((1, 2))
        self._shapes = np.full(len(placed), None)
        self._shapes[placed] = shapely.convex_hull(shapely.multipoints(self._corners[placed]))
        self._sides = np.sort(np.linalg.norm(self._corners[:, [1, 3]] - self._corners[:, :1], axis=2))  # short, long

        sizes = np.array([(origin.width, origin.height) for origin in self._origins])[self._images]
        extents, short_sides = bounds(self._boxes), self._boxes[:, 2:4].min(1).clip(1e-6)
        slack = BORDER_PIXELS + BORDER_SHARE * short_sides
        self._is_cut = np.minimum(extents[:, :2], sizes - extents[:, 2:]).min(1) < slack
        self._slack = slack * self._sides[:, 0] / short_sides  # on the plane
        off_centre = np.abs(self._boxes[:, :2] / sizes * 2 - 1).max(1)
        self._merits = np.where(self._is_cut, -1 / self._sides.prod(1).clip(1e-9), self._scores * (2 - off_centre))
        self._size_limits: dict[int, Floats] = {}

    def merged(self) -> list[Detections]:
        """Each table, less the objects that another shows better."""
        groups = {row: [row] for row in range(len(self._boxes))}
        group_of = list(groups)
        for pair in [*self._overlapping_pairs(), *self._adjoining_pairs()]:
            first, second = (group_of[row] for row in pair)
            if first != second and not set(self._images[groups[first]]) & set(self._images[groups[second]]):
                for row in groups[second]:
                    group_of[row] = first
                groups[first] += groups.pop(second)
        kept, boxes, scores = np.zeros(len(self._boxes), bool), self._boxes.copy(), self._scores.copy()
        for rows in groups.values():
            best = max(rows, key=self._merits.__getitem__)
            kept[best] = True
            if len(rows) > 1:
                scores[best] = self._scores[rows].max()
                if self._is_cut[best] and not self._in_photo[rows].any():
                    boxes[best] = self._joined(best, rows)
        ends = np.cumsum([len(table) for table in self._tables])[:-1]
        columns = zip(self._tables, *(np.split(column, ends) for column in (boxes, scores, kept)), strict=True)
        return [replace(table, boxes=boxes, scores=scores)[kept] for table, boxes, scores, kept in columns]

    def _overlapping_pairs(self) -> list[list[int]]:
        """The best fitting first."""
        first, second = pairs = self._meeting(self._shapes)
        shared, areas = shapely.area(shapely.intersection(*self._shapes[pairs])), shapely.area(self._shapes[pairs])
        overlaps = shared / (areas.sum(0) - shared).clip(1e-12)
        is_alike = self._classes[first] == self._classes[second]
        is_same = np.where(is_alike, shared > SAME_OBJECT * areas.min(0), overlaps > SAME_OBJECT_ANY_CLASS)
        return pairs.T[is_same][np.argsort(-overlaps[is_same], kind="stable")].tolist()

    def _adjoining_pairs(self) -> list[list[int]]:
        """Parts of an object that the border between two tiles cuts. Those that meet most broadly come first."""
        is_part = self._is_cut & ~self._in_photo & np.isfinite(self._slack)
        grown = np.full(len(is_part), None)
        grown[is_part] = shapely.buffer(self._shapes[is_part], self._slack[is_part], join_style="mitre")
        pairs = self._meeting(grown)
        pairs = pairs[:, self._classes[pairs[0]] == self._classes[pairs[1]]]
        contacts = shapely.length(shapely.intersection(*grown[pairs])) / 2 / self._sides[pairs, 0].min(0)
        ranked = pairs.T[np.argsort(-contacts, kind="stable")][: np.count_nonzero(contacts > 1)]
        return [rows for rows in ranked.tolist() if self._fits_its_class(rows)]

    def _fits_its_class(self, rows: list[int]) -> bool:
        """Two cars that are parked on either side of a border make a box that is too large for one."""
        if (class_id := self._classes[rows[0]]) not in self._size_limits:
            whole = self._sides[(self._classes == class_id) & ~self._is_cut & np.isfinite(self._slack)]
            usual = np.quantile(whole, 0.9, axis=0) if len(whole) >= _MIN_WHOLE else np.full(2, np.inf)
            self._size_limits[class_id] = _MAX_JOINED_SIZE * usual
        around = shapely.get_coordinates(shapely.multipoints(self._corners[rows].reshape(-1, 2)).oriented_envelope)
        sides = np.sort(np.linalg.norm(np.diff(around[:3], axis=0), axis=1))
        # The parts of an object that is larger than is usual are themselves so, or fill the box around them.
        limits = np.maximum(self._size_limits[class_id], _MAX_JOINED_SIZE * self._sides[rows].max(0))
        is_giant = (self._sides[rows].max(0) > self._size_limits[class_id]).any()
        return bool(is_giant or (sides <= limits).all())

    def _meeting(self, shapes: np.ndarray) -> np.ndarray:
        """(2, N) rows of shapes that meet, and are of different images."""
        pairs = shapely.STRtree(shapes).query(shapes, "intersects")
        return pairs[:, self._images[pairs[0]] < self._images[pairs[1]]]

    def _joined(self, best: int, rows: list[int]) -> Floats:
        """The box of `best`, in its own image, grown along its own axes to hold all those parts."""
        georeference = cast(Georeference, self._origins[self._images[best]].georeference)
        points = self._corners[rows].reshape(-1, 2)
        pixels = georeference.to_pixels(reproject(points, self._plane, georeference.crs) if self._plane else points)
        axes = half_axes(np.array([[0, 0, 2, 2, self._boxes[best, 4]]]))[0]
        along = pixels @ axes.T
        return np.array([*(along.min(0) + along.max(0)) / 2 @ axes, *np.ptp(along, axis=0), self._boxes[best, 4]])

    def _to_plane(self, image: int, pixels: Floats) -> Floats:
        georeference = cast(Georeference, self._origins[image].georeference)
        points = georeference.to_map(pixels)
        return reproject(points, georeference.crs, self._plane) if self._plane else points
