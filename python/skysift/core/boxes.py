"""The box convention, and conversion to and from corners.

A box is `cx, cy, w, h, angle` in pixels, with (0, 0) at the top-left corner of the top-left pixel.
`w` lies along the direction `angle`, in radians, turning +x toward +y. An upright box has angle 0.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Image = NDArray[np.uint8]

_CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
_FROM, _TO = np.array([[0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3]])  # a quadrilateral's sides and diagonals


def half_axes(boxes: Floats) -> Floats:
    """(N, 2, 2): the vectors from each centre to the middle of the box's end and of its side."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    return np.stack([cos, sin, -sin, cos], 1).reshape(-1, 2, 2) * boxes[:, 2:4, None] / 2


def to_corners(boxes: ArrayLike) -> Floats:
    """(N, 5) boxes to (N, 4, 2) corners, clockwise on screen from an upright box's top left."""
    rows = np.asarray(boxes, np.float64).reshape(-1, 5)
    return rows[:, None, :2] + 2 * _CORNER_SIGNS @ half_axes(rows)


def from_corners(corners: ArrayLike) -> Floats:
    """The smallest rectangle around each of (N, 4, 2) corners, in any order. Angles are within 45 degrees of 0."""
    points = np.asarray(corners, np.float64).reshape(-1, 4, 2)
    # The smallest rectangle has a side along an edge of the convex hull, so try each pair of points.
    edges = points[:, _TO] - points[:, _FROM]
    angles = (np.arctan2(edges[..., 1], edges[..., 0]) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    cos, sin = np.cos(angles), np.sin(angles)
    axes = np.stack([cos, sin, -sin, cos], -1).reshape(-1, len(_FROM), 2, 2)
    along = axes @ points[:, None].swapaxes(-1, -2)  # (N, pair, axis, point)
    low, high = along.min(-1), along.max(-1)
    best = np.arange(len(points)), (high - low).prod(-1).argmin(1)
    centres = np.einsum("na,nax->nx", (low + high)[best] / 2, axes[best])
    return np.column_stack([centres, (high - low)[best], angles[best]])


def bounds(boxes: Floats) -> Floats:
    """(N, 4) left, top, right and bottom of the upright rectangle around each box."""
    reach = np.abs(half_axes(boxes)).sum(1)
    return np.hstack([boxes[:, :2] - reach, boxes[:, :2] + reach])
