"""Fitting boxes that cross an image's edge into a format whose corners must be inside."""

from __future__ import annotations

import numpy as np
import shapely

from skysift.core.boxes import Floats

_NEIGHBOURS = [1, 0, 3, 2], [3, 2, 1, 0]  # each corner's neighbour along one pair of opposite sides, then the other


def bring_inside(corners: Floats, size: tuple[int, int]) -> Floats:
    """(N, 4, 2) corners moved into an image of that width and height, to stay as near as may be to the visible part.

    Clipping x and y suits a box that lies along the edge. It would fatten and turn a slanted one, whose corners slide
    along its own sides instead.
    """
    rows = np.flatnonzero((corners != corners.clip(0, size)).any((1, 2)))
    cut = corners[rows]
    candidates = np.clip([cut, *(_slide(cut, cut[:, neighbours], size) for neighbours in _NEIGHBOURS)], 0, size)
    wrong_areas = shapely.area(shapely.symmetric_difference(_shapes(candidates), _shapes(cut)))
    inside = corners.astype(np.float64)
    inside[rows] = candidates[wrong_areas.argmin(0), np.arange(len(rows))]
    return inside


def _slide(points: Floats, toward: Floats, size: tuple[int, int]) -> Floats:
    """Each point, moved toward its neighbour until it is in the image."""
    way = toward - points
    shares = np.divide(points.clip(0, size) - points, way, out=np.zeros_like(way), where=way != 0)  # for x, and for y
    return points + shares.max(-1, keepdims=True).clip(0, 1) * way


def _shapes(corners: Floats) -> np.ndarray:
    return shapely.convex_hull(shapely.polygons(corners))  # moved corners can cross, and a hull is always valid
