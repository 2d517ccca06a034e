"""Quadrilaterals, (N, 4, 2) in pixels: the one shape that every kind of label becomes."""

from __future__ import annotations

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from skysift.core.boxes import Floats, from_corners, to_corners

UPRIGHT_FILL = 0.98
"""The share of its enclosing box that an upright label fills. Rounded map coordinates keep it below 1."""
_ORDERS = np.array([[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 1, 3]])  # the three ways round four points


def _cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def areas(quads: Floats) -> Floats:
    """(N,) half the cross product of the diagonals."""
    return np.abs(_cross(quads[..., 2, :] - quads[..., 0, :], quads[..., 3, :] - quads[..., 1, :])) / 2


def untangled(corners: ArrayLike) -> Floats:
    """A copy in which corners that were listed row by row, so that two sides cross, go round instead."""
    quads = np.array(corners, np.float64).reshape(-1, 4, 2)
    sides = np.roll(quads, -1, 1) - quads
    turns = _cross(sides, np.roll(sides, -1, 1))
    # Only a bow tie turns left twice and right twice. Of the ways round its points, the right one encloses most.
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


def are_upright(quads: Floats) -> NDArray[np.bool_]:
    """Which are rectangles with level sides."""
    return areas(quads) >= UPRIGHT_FILL * np.ptp(quads, axis=1).prod(1)


def turned(left: float, top: float, right: float, bottom: float, degrees: float = 0) -> Floats:
    """(4, 2) corners of an upright box that is turned about its centre, clockwise on screen."""
    return to_corners([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, np.radians(degrees)])[0]


def around(outline: ArrayLike) -> Floats:
    """(4, 2) for one outline of x, y pairs: itself if it has four corners, or else the smallest rectangle around it."""
    points = np.asarray(outline, np.float64).reshape(-1, 2)
    if len(points) < 3:
        raise ValueError("a polygon needs at least three points")
    if len(points) == 4 or (len(points) == 5 and (points[0] == points[4]).all()):
        return points[:4]
    return rectangle_around(points)


def rectangle_around(points: Floats) -> Floats:
    """(4, 2) corners of the smallest rectangle around (N, 2) points. It has no area if they lie in a line."""
    envelope = shapely.get_coordinates(shapely.oriented_envelope(shapely.multipoints(points - points[0])))
    return to_corners(from_corners(np.resize(envelope, (4, 2)) + points[0]))[0]
