"""Choosing a zoom, and moving boxes between an image's own pixels and zoomed ones."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from skysift.core.boxes import Floats, half_axes

MIN_ZOOM, MAX_ZOOM = 1 / 256, 4
MAX_ASPECT = 1.3
"""Pixels more oblong than this on the ground, as those of EPSG:4326 are beyond 40 degrees, are made square."""
RANGE_MARGIN = 1.1
"""How far inside a model's range of resolutions a resampled image lands, as a factor."""
RANGE_TOLERANCE = 0.01
"""A projection's own scale error is no reason to resample."""
MAX_DENOMINATOR = 16


class Zoom(NamedTuple):
    """Ratios of small whole numbers, so that chunks of an image resample to whole pixels and meet exactly."""

    x: Fraction = Fraction(1)
    y: Fraction = Fraction(1)

    @classmethod
    def near(cls, x: float, y: float) -> Zoom:
        return cls(_simple_ratio(x), _simple_ratio(y))

    def times(self, factor: Fraction) -> Zoom:
        return Zoom(self.x * factor, self.y * factor)


def zoom_into_range(gsd: float, finest: float, coarsest: float) -> float:
    """The zoom that brings pixels of `gsd` metres into that range of resolutions: 1 if they are in it."""
    middle = math.sqrt(finest * coarsest)
    if gsd < finest * (1 - RANGE_TOLERANCE):
        return gsd / min(finest * RANGE_MARGIN, middle)
    if gsd > coarsest * (1 + RANGE_TOLERANCE):
        return gsd / max(coarsest / RANGE_MARGIN, middle)
    return 1.0


def scale_boxes(boxes: Floats, x: float, y: float) -> Floats:
    """(N, 5) boxes in an image that is stretched by those factors.

    Unequal factors turn a slanted box into a parallelogram. The result keeps its centre, long axis and area, so the
    opposite stretch gives the box back.
    """
    if x == y:
        return boxes * np.array([x, y, x, y, 1], np.float64)
    is_tall = boxes[:, 3] > boxes[:, 2]
    long_axes = 2 * half_axes(boxes)[np.arange(len(boxes)), is_tall.astype(int)] * (x, y)
    lengths, angles = np.hypot(*long_axes.T), np.arctan2(long_axes[:, 1], long_axes[:, 0])
    areas = boxes[:, 2] * boxes[:, 3] * x * y
    sides = np.column_stack([lengths, areas / np.maximum(lengths, 1e-9)])
    quarter_turns = np.rint(angles / (np.pi / 2))  # taken off, to keep angles within 45 degrees of 0
    sides = np.where(quarter_turns[:, None] % 2, sides[:, ::-1], sides)
    return np.column_stack([boxes[:, :2] * (x, y), sides, angles - quarter_turns * np.pi / 2])


def _simple_ratio(zoom: float) -> Fraction:
    zoom = min(max(zoom, MIN_ZOOM), MAX_ZOOM)
    if zoom >= 1:
        return Fraction(zoom).limit_denominator(MAX_DENOMINATOR)
    return 1 / Fraction(1 / zoom).limit_denominator(MAX_DENOMINATOR)
