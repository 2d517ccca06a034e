"""Ground resolution, and resampling an image into the range that a model was trained for."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from skysift.core.boxes import Floats, Image, half_axes
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.imagery.chunks import ChunkedRaster
from skysift.imagery.raster import Raster, read_part

INSIDE = 1.1
"""How far inside its range a resampled image lands, as a factor."""
MIN_ZOOM, MAX_ZOOM = 1 / 256, 4
MAX_ASPECT = 1.3
"""Pixels more oblong than this on the ground, as those of EPSG:4326 are beyond 40 degrees, are made square."""
_CHUNK = (256, 4096)  # about this many rows and columns of the source are resampled at once


def pixel_sides(origin: Origin) -> tuple[float, float] | None:
    """The width and height of the middle pixel in true metres: map units can be degrees, feet or stretched."""
    if origin.georeference is None:
        return None
    if origin.gsd and not hasattr(origin.georeference, "transform"):
        return origin.gsd, origin.gsd
    return origin.georeference.pixel_sides(origin.width / 2, origin.height / 2)


def ground_resolution(sides: tuple[float, float] | None) -> float | None:
    """The side of a square as large as that pixel."""
    return None if sides is None else sides[0] * math.sqrt(sides[1] / sides[0])


class Zoom(NamedTuple):
    """Ratios of small whole numbers, so that chunks of the image resample to whole pixels and meet exactly."""

    x: Fraction = Fraction(1)
    y: Fraction = Fraction(1)

    @classmethod
    def into(cls, trained: tuple[float, float] | None, sides: tuple[float, float] | None, then: float = 1) -> Zoom:
        """For pixels with those sides and a model trained from the finest to the coarsest resolution, times `then`."""
        gsd = ground_resolution(sides)
        if trained is None or sides is None or gsd is None:
            return cls(_simple_ratio(then), _simple_ratio(then))
        if max(sides) <= MAX_ASPECT * min(sides):
            sides = gsd, gsd
        (finest, coarsest), target = trained, min(sides)
        middle = math.sqrt(finest * coarsest)
        if target < finest * 0.99:  # a projection's own scale error is no reason to resample
            target = min(finest * INSIDE, middle)
        elif target > coarsest * 1.01:
            target = max(coarsest / INSIDE, middle)
        return cls(*(_simple_ratio(then * side / target) for side in sides))

    @property
    def factor(self) -> float:
        return math.sqrt(self.x * self.y)

    def apply(self, raster: Raster) -> Raster:
        return raster if self == Zoom() else _ZoomedRaster(raster, self)

    def undo(self, boxes: Floats) -> Floats:
        """Boxes in the image's own pixels. Under unequal zooms, the long axis and the area carry over."""
        scale = np.array([1 / self.x, 1 / self.y], np.float64)
        if self.x == self.y:
            return boxes * (*scale, *scale, 1)
        long_axis = (half_axes(boxes) * scale)[np.arange(len(boxes)), (boxes[:, 3] > boxes[:, 2]).astype(int)]
        length, angle = 2 * np.hypot(*long_axis.T), np.arctan2(long_axis[:, 1], long_axis[:, 0])
        sides = np.column_stack([length, boxes[:, 2] * boxes[:, 3] * scale.prod() / np.maximum(length, 1e-9)])
        quarters = np.rint(angle / (np.pi / 2))
        sides = np.where(quarters[:, None] % 2, sides[:, ::-1], sides)
        return np.column_stack([boxes[:, :2] * scale, sides, angle - quarters * np.pi / 2])


def _simple_ratio(zoom: float) -> Fraction:
    zoom = min(max(zoom, MIN_ZOOM), MAX_ZOOM)
    return Fraction(zoom).limit_denominator(16) if zoom >= 1 else 1 / Fraction(1 / zoom).limit_denominator(16)


class _ZoomedRaster(ChunkedRaster):
    """Averages areas to shrink, and is bicubic to enlarge."""

    def __init__(self, source: Raster, zoom: Zoom) -> None:
        self._source, self._zoom = source, zoom
        origin = source.origin
        rows, columns = (
            math.ceil(side / ratio.denominator) * ratio.numerator
            for side, ratio in zip(_CHUNK, (zoom.y, zoom.x), strict=True)
        )
        width, height = math.ceil(origin.width * zoom.x), math.ceil(origin.height * zoom.y)
        super().__init__(replace(origin, width=width, height=height), (rows, columns))

    def decode(self, chunk: Window) -> Image:
        import cv2  # slow to load

        (x, y), enlarges = self._zoom, max(self._zoom) > 1
        margin = 2 if enlarges else 0  # the reach of the bicubic kernel
        (left, right), (top, bottom) = (
            _span(chunk.left, chunk.right, x, margin),
            _span(chunk.top, chunk.bottom, y, margin),
        )
        wanted, result = Window(left, top, right, bottom), Window(*map(int, (left * x, top * y, right * x, bottom * y)))
        self._source.release(top)
        part = read_part(self._source, wanted)
        if part.shape[:2] != wanted.shape:
            missing = np.subtract(wanted.shape, part.shape[:2])
            part = np.pad(part, ((0, missing[0]), (0, missing[1]), (0, 0)), "edge")
        resized = cv2.resize(part, result.shape[::-1], interpolation=cv2.INTER_CUBIC if enlarges else cv2.INTER_AREA)
        return np.asarray(resized[chunk.relative_to(result).slices], np.uint8)

    def close(self) -> None:
        super().close()
        self._source.close()


def _span(start: int, stop: int, ratio: Fraction, margin: int) -> tuple[int, int]:
    """The source pixels that a span of zoomed ones needs, widened to where both grids have an edge."""
    period = ratio.denominator
    first, last = math.floor((start / ratio - margin) / period), math.ceil((stop / ratio + margin) / period)
    return max(first, 0) * period, last * period
