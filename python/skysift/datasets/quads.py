"""Quadrilaterals, (N, 4, 2) in pixels: the one shape that every kind of label becomes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from skysift import ops
from skysift.core.boxes import Floats, to_corners

_ORDERS = np.array([[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 1, 3]])  # the three ways round four points


def _cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def areas(quads: Floats) -> Floats:
    return np.abs(_cross(quads[..., 2, :] - quads[..., 0, :], quads[..., 3, :] - quads[..., 1, :])) / 2


def untangled(corners: ArrayLike) -> Floats:
    """A copy in which corners that were listed row by row, so that two sides cross, go round instead."""
    quads = np.array(corners, np.float64).reshape(-1, 4, 2)
    sides = np.roll(quads, -1, 1) - quads
    turns = _cross(sides, np.roll(sides, -1, 1))
    crossed = np.flatnonzero(((turns > 0).sum(1) == 2) & ((turns < 0).sum(1) == 2))
    best = areas(quads[crossed][:, _ORDERS]).argmax(1)
    quads[crossed] = quads[crossed[:, None], _ORDERS[best]]
    return quads


def extents(quads: Floats) -> Floats:
    """(N, 4) left, top, right and bottom."""
    return np.hstack([quads.min(1), quads.max(1)])


def upright(extents: ArrayLike) -> Floats:
    """The corners of (N, 4) left, top, right and bottom."""
    return np.asarray(extents, np.float64).reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def brought_inside(quads: Floats, size: ArrayLike) -> Floats:
    """With every corner in an image of that width and height, and each shape as near as may be to its visible part.

    Clipping x and y suits a box that lies along the edge. It would fatten a slanted one, whose corners slide instead.
    """
    rows = np.flatnonzero((quads != quads.clip(0, size)).any((1, 2)))
    cut, pairs, result = quads[rows], np.arange(len(rows)), quads.copy()
    slid = [_slid(cut, cut[:, partners], np.asarray(size)) for partners in ([1, 0, 3, 2], [3, 2, 1, 0])]
    options = np.clip([cut, *slid], 0, size)
    merits = -np.array([areas(option) for option in options])  # the area that is shared, less the area that is added
    for merit, option in zip(merits, options, strict=True):
        found, _, shared = ops.intersections(option, pairs, cut, pairs)
        merit[found] += 2 * shared
    result[rows] = options[merits.argmax(0), pairs]
    return result


def _slid(points: Floats, toward: Floats, size: np.ndarray) -> Floats:
    """Each point, moved along the way to its partner until it is in the image."""
    way = toward - points
    shares = np.divide(points.clip(0, size) - points, way, out=np.zeros_like(way), where=way != 0)
    return points + shares.max(-1, keepdims=True).clip(0, 1) * way


def around(outline: ArrayLike) -> Floats:
    """(4, 2) for one outline of x, y pairs: itself if it has four corners, or else the smallest rectangle around it."""
    points = np.asarray(outline, np.float64).reshape(-1, 2)
    if len(points) < 3:
        raise ValueError("a polygon needs at least three points")
    if len(points) == 4 or (len(points) == 5 and (points[0] == points[4]).all()):
        return points[:4]
    import cv2  # slow to load, and most sets have no polygons

    centre, size, degrees = cv2.minAreaRect((points - points[0]).astype(np.float32))  # float32 keeps its digits near 0
    return to_corners([*(points[0] + centre), *size, np.radians(degrees)])[0]
