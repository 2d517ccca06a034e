"""Joining the windows of one pass into one box for each object, wherever the seams fall.

Boxes are in the pixels of the pass's view. Each has the (N, 4) `window` that it was found in, and `seam`, which says
for each side of that window whether another window lies beyond it.
"""

from __future__ import annotations

import numpy as np

from skysift import ops
from skysift.core.boxes import Floats, Integers, bounds, from_corners, half_axes, to_corners
from skysift.core.candidates import Candidates
from skysift.core.detections import Detections
from skysift.core.window import Window
from skysift.pipeline.request import WEAK_SCORE, Request

EDGE_MARGIN = 16
"""A box that comes within this many pixels of a seam is cut: it may be only part of its object."""
FRAGMENT_COVER = 0.6
"""The share of a cut box that a box from another window must cover to replace it."""
TIP_COVER = 0.35
"""The same, for the clearly smaller of the two. A seam cuts a triangle off a slanted object, which half fills a box."""
CLEARLY_SMALLER = 0.6
"""Than another cut box, as a share of its area. Than a whole box, any smaller one is."""
JOIN_AGREEMENT = 0.6
"""How well two parts must coincide, where both their windows look, to be one object."""
_OUTWARD = np.array([-1, -1, 1, 1])  # for left, top, right and bottom

WindowResults = list[tuple[Window, Candidates]]


def join_windows(results: WindowResults, size: tuple[int, int], request: Request) -> Detections:
    """One box for each object, best first, in a view of (width, height) `size`.

    The column `cut` marks the boxes that no window saw whole.
    """
    classes = request.manifest.classes
    if not (parts := [(window, found) for window, found in results if len(found.scores)]):
        return Detections.empty(classes).with_columns(cut=False)
    windows = np.repeat([window for window, _ in parts], [len(found.scores) for _, found in parts], axis=0)
    boxes, scores, class_ids = map(np.concatenate, zip(*(found for _, found in parts), strict=True))
    boxes = boxes.astype(np.float64)
    boxes[:, :2] += windows[:, :2]
    if len(results) == 1:
        return Detections(boxes, scores, class_ids, classes).with_columns(cut=False)
    seam = np.hstack([windows[:, :2] > 0, windows[:, 2:] < size])
    found = Detections(boxes, scores, class_ids, classes).with_columns(window=windows, seam=seam, joined=False)
    # Each window answers for its half of an overlap and a quarter more. Two windows never agree exactly on a centre,
    # and without that slack both could leave an object to the other.
    found = found[_centrality(found) >= request.overlap / 4]
    if _is_cut(found).any():
        found = _with_parts_joined(found[~_are_fragments(found, of_cut_boxes=False)])
        found = found[~_are_fragments(found, of_cut_boxes=True)]
    found = found[ops.nms(found.boxes, found.scores, found.class_ids, request.nms, request.manifest.nms_metric)]
    cut = _is_cut(found) | found.columns["joined"]
    return Detections(found.boxes, found.scores, found.class_ids, classes).with_columns(cut=cut)


def _distance_to_seam(found: Detections, extents: Floats) -> Floats:
    """From each of (N, 4) upright rectangles to the nearest seam of its window."""
    return np.where(found.columns["seam"], (found.columns["window"] - extents) * _OUTWARD, np.inf).min(1)


def _is_cut(found: Detections) -> np.ndarray:
    return _distance_to_seam(found, bounds(found.boxes)) < EDGE_MARGIN


def _centrality(found: Detections) -> Floats:
    return _distance_to_seam(found, np.tile(found.boxes[:, :2], 2))


def _are_fragments(found: Detections, of_cut_boxes: bool) -> np.ndarray:
    """Which cut boxes lie within a credible box of their class from a window that saw the object better.

    The parts of a long object cover one another, so `of_cut_boxes` must be false until they have been joined.
    """
    corners, cut, centrality, windows = found.corners, _is_cut(found), _centrality(found), found.columns["window"]
    suspects = np.flatnonzero(cut)
    part, whole, shared = ops.intersections(corners[suspects], found.class_ids[suspects], corners, found.class_ids)
    part = suspects[part]
    areas = found.boxes[:, 2] * found.boxes[:, 3]
    is_tip = areas[part] < np.where(cut[whole], CLEARLY_SMALLER, 1) * areas[whole]
    is_covered = shared >= np.where(is_tip, TIP_COVER, FRAGMENT_COVER) * areas[part]
    seen_better = ~cut[whole] | (of_cut_boxes & (centrality[whole] > centrality[part]))
    is_credible = found.scores[whole] >= found.scores[part] / 2
    replaced = (windows[part] != windows[whole]).any(1) & is_covered & seen_better & is_credible
    return np.isin(np.arange(len(found)), part[replaced])


def _with_parts_joined(found: Detections) -> Detections:
    """The parts of each object that no window held whole, replaced by the rectangle around them."""
    rows = np.flatnonzero(_is_cut(found) & (found.scores >= WEAK_SCORE))
    groups = {row: [row] for row in rows.tolist()}
    for a, b in rows[_agreeing_pairs(found[rows])].tolist():
        if groups[a] is not groups[b]:
            group = groups[a] + groups[b]
            groups.update(dict.fromkeys(group, group))
    joined = [group for row, group in groups.items() if len(group) > 1 and row == group[0]]
    alone = ~np.isin(np.arange(len(found)), [row for group in joined for row in group])
    return Detections.concatenate([found[alone], *(_around(found[group]) for group in joined)])


def _agreeing_pairs(parts: Detections) -> Integers:
    """(P, 2) parts from different windows that fill the same area of what their windows share."""
    corners, windows = parts.corners, parts.columns["window"]
    a, b, shared = ops.intersections(corners, parts.class_ids, corners, parts.class_ids)
    apart = (a < b) & (windows[a] != windows[b]).any(1)
    a, b, shared = a[apart], b[apart], shared[apart]
    top_left = np.maximum(windows[a, :2], windows[b, :2])
    bottom_right = np.maximum(np.minimum(windows[a, 2:], windows[b, 2:]), top_left)
    common = np.hstack([top_left, bottom_right])[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]  # (P, 4, 2) corners
    in_common, pair_ids = np.zeros((2, len(a))), np.arange(len(a))  # each part's area within that rectangle
    for areas, rows in zip(in_common, (a, b), strict=True):
        pair, _, area = ops.intersections(corners[rows], pair_ids, common, pair_ids)
        areas[pair] = area
    agree = np.minimum(shared, in_common.min(0)) > JOIN_AGREEMENT * in_common.max(0)
    return np.column_stack([a, b])[agree]


def _around(parts: Detections) -> Detections:
    """One box for the parts of an object, in the window that spans theirs."""
    import cv2  # slow to load

    largest = parts.boxes[(parts.boxes[:, 2] * parts.boxes[:, 3]).argmax()]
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
    outermost = (parts.columns["window"] * _OUTWARD).argmax(0), np.arange(4)
    return Detections(box, parts.scores.max(keepdims=True), parts.class_ids[:1], parts.class_names).with_columns(
        window=[parts.columns["window"][outermost]], seam=[parts.columns["seam"][outermost]], joined=True
    )
