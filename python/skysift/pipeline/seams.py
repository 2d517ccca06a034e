"""Joining the results of windows into one box for each object, wherever the seams fall."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skysift import ops
from skysift.core.boxes import Floats, Integers, bounds, from_corners, half_axes, to_corners
from skysift.core.candidates import Candidates
from skysift.core.window import Window
from skysift.pipeline.tiling import Grid

EDGE_MARGIN = 16
"""A box that comes within this many pixels of a seam may be only part of its object."""
MIN_PART_SCORE = 0.1
"""Part of an object scores less than the whole, so parts count from here up, whatever score was asked for."""
FRAGMENT_COVER, TIP_COVER = 0.6, 0.35
"""The share of a cut box that a box from another window must cover to replace it; and of one that is clearly the
lesser, since a seam cuts a triangle off a slanted object, and that fills only half of its box."""
JOIN_AGREEMENT = 0.6
"""How well two parts must coincide, where both their windows look, to be one object."""
OUTWARD = np.array([-1, -1, 1, 1])  # for left, top, right and bottom


class Sightings(NamedTuple):
    """N boxes in the image's pixels, each with the (N, 4) window that it was found in."""

    boxes: Floats
    scores: Floats
    class_ids: Integers
    windows: Integers

    @classmethod
    def of(cls, found: Candidates, window: Window) -> Sightings:
        boxes = found.boxes + np.array([window.left, window.top, 0, 0, 0], np.float64)
        return cls(boxes, found.scores, found.class_ids, np.broadcast_to(np.array(window), (len(boxes), 4)))

    @classmethod
    def together(cls, parts: Sequence[Sightings]) -> Sightings:
        nothing = cls(np.empty((0, 5)), np.empty(0, np.float32), np.empty(0, np.int64), np.empty((0, 4), np.int64))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, rows: np.ndarray) -> Sightings:
        return Sightings(*(column[rows] for column in self))


def gaps(grid: Grid, windows: Integers, extents: Floats) -> Floats:
    """(N, 4): how far each side of an extent is inside that of its window. The image's own edges are not seams."""
    is_seam = np.concatenate([windows[..., :2] > 0, windows[..., 2:] < (grid.width, grid.height)], -1)
    return np.where(is_seam, (windows - extents) * OUTWARD, np.inf)


def _is_cut(grid: Grid, found: Sightings) -> np.ndarray:
    return gaps(grid, found.windows, bounds(found.boxes)).min(1) < EDGE_MARGIN


def _centrality(grid: Grid, found: Sightings) -> Floats:
    return gaps(grid, found.windows, np.tile(found.boxes[:, :2], 2)).min(1)


def fits_no_window(grid: Grid, extents: Floats, margin: float) -> np.ndarray:
    """Which of (N, 4) extents are cut in every window of the grid."""
    steps, last = (grid.lefts.step, grid.tops.step), (grid.lefts[-1], grid.tops[-1])
    corners = np.clip((extents[:, :2] - margin) // steps * steps, 0, last)  # of the last window that starts before it
    windows = np.hstack([corners, corners + (grid.tile_width, grid.tile_height)])  # noqa: RUF005
    return gaps(grid, windows, extents).min(1) < margin


def owned_by_tile(grid: Grid, found: Sightings) -> Sightings:
    """Each tile answers for its half of an overlap and a quarter more.

    Two tiles never agree exactly on a centre, and without that slack both could leave an object to the other.
    """
    return found.take(_centrality(grid, found) >= grid.overlap / 4)


def owned_by_look(grid: Grid, found: Sightings) -> Sightings:
    """A second look answers for the objects that no tile holds with room to spare."""
    central = _centrality(grid, found) >= max(grid.overlap / 4, 2 * EDGE_MARGIN)
    return found.take(central & fits_no_window(grid, bounds(found.boxes), 2 * EDGE_MARGIN))


def merge(grid: Grid, found: Sightings, threshold: float, metric: str) -> Candidates:
    """One box for each object, best first, from what the windows own."""
    if len(grid) > 1:
        if _is_cut(grid, found).any():
            found = _joined(grid, found.take(~_fragments(grid, found, by_cut=False)))
            found = found.take(~_fragments(grid, found, by_cut=True))
        found = found.take(ops.nms(*found[:3], threshold, metric))
    return Candidates(*found[:3])


def _fragments(grid: Grid, found: Sightings, by_cut: bool) -> np.ndarray:
    """Which cut boxes lie within a credible box of their class from a window that saw the object better.

    Only if `by_cut` may that box be cut too: the parts of a long object cover one another, until they are joined.
    """
    corners, cut, centrality = to_corners(found.boxes), _is_cut(grid, found), _centrality(grid, found)
    suspects = np.flatnonzero(cut)
    part, whole, shared = ops.intersections(corners[suspects], found.class_ids[suspects], corners, found.class_ids)
    part = suspects[part]
    areas = _areas(found.boxes)
    cover = np.where(areas[part] < np.where(cut[whole], 0.6, 1) * areas[whole], TIP_COVER, FRAGMENT_COVER)
    replaced = (
        (found.windows[part] != found.windows[whole]).any(1)
        & (~cut[whole] | by_cut & (centrality[whole] > centrality[part]))
        & (shared >= cover * areas[part])
        & (found.scores[whole] >= found.scores[part] / 2)
    )
    return np.isin(np.arange(len(cut)), part[replaced])


def _areas(boxes: Floats) -> Floats:
    return boxes[:, 2] * boxes[:, 3]


def _joined(grid: Grid, found: Sightings) -> Sightings:
    """With the parts of each object that is too large for any window replaced by the rectangle around them."""
    large = fits_no_window(grid, bounds(found.boxes), EDGE_MARGIN)
    rows = np.flatnonzero(_is_cut(grid, found) & large & (found.scores >= MIN_PART_SCORE))
    groups = {row: [row] for row in rows.tolist()}
    for a, b in rows[_agreeing_pairs(found.take(rows))].tolist():
        if groups[a] is not groups[b]:
            group = groups[a] + groups[b]
            groups.update(dict.fromkeys(group, group))
    joined = [group for row, group in groups.items() if len(group) > 1 and row == group[0]]
    kept = ~np.isin(np.arange(len(large)), [row for group in joined for row in group])
    return Sightings.together([found.take(kept), *(_around(found.take(np.array(group))) for group in joined)])


def _agreeing_pairs(parts: Sightings) -> Integers:
    """(P, 2) parts from different windows that fill the same area of what their windows share."""
    corners = to_corners(parts.boxes)
    a, b, shared = ops.intersections(corners, parts.class_ids, corners, parts.class_ids)
    apart = (a < b) & (parts.windows[a] != parts.windows[b]).any(1)
    a, b, shared = a[apart], b[apart], shared[apart]
    low = np.maximum(parts.windows[a, :2], parts.windows[b, :2])
    high = np.maximum(np.minimum(parts.windows[a, 2:], parts.windows[b, 2:]), low)
    common, pairs = np.hstack([low, high])[:, [[0, 1], [2, 1], [2, 3], [0, 3]]], np.arange(len(a))
    seen = np.zeros((2, len(a)))
    for areas, rows in zip(seen, (a, b), strict=True):
        pair, _, area = ops.intersections(corners[rows], pairs, common, pairs)
        areas[pair] = area
    agree = np.minimum(shared, seen.min(0)) > JOIN_AGREEMENT * seen.max(0)
    return np.column_stack([a, b])[agree]


def _around(parts: Sightings) -> Sightings:
    import cv2  # slow to load, and seldom needed

    largest = parts.boxes[_areas(parts.boxes).argmax()]
    points = to_corners(parts.boxes) - largest[:2]  # OpenCV works in float32
    # The box of a tip follows the seam rather than the object, so it adds to the length but not to the width.
    turn = (parts.boxes[:, 4] - largest[4] + np.pi / 4) % (np.pi / 2) - np.pi / 4
    aligned = np.abs(turn) * parts.boxes[:, 2:4].max(1) <= largest[2:4].min() / 4
    box = from_corners(cv2.boxPoints(cv2.minAreaRect(points[aligned].reshape(-1, 2).astype(np.float32))))
    long_side = int(box[0, 3] > box[0, 2])
    direction = half_axes(box)[0, long_side] * 2 / box[0, 2 + long_side]
    along = (points - box[0, :2]) @ direction
    box[0, :2] += largest[:2] + direction * (along.min() + along.max()) / 2
    box[0, 2 + long_side] = np.ptp(along)
    window = np.hstack([parts.windows[:, :2].min(0), parts.windows[:, 2:].max(0)])
    return Sightings(box, parts.scores.max(keepdims=True), parts.class_ids[:1], window[None])
