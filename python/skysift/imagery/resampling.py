"""A raster at another zoom."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from skysift.core.boxes import Image
from skysift.core.window import Window
from skysift.imagery.chunks import ChunkedRaster
from skysift.imagery.raster import Raster, read_part
from skysift.imagery.zoom import Zoom

CHUNK, SMALL_CHUNK = (256, 4096), (256, 512)
"""About this many rows and columns of the source are resampled at once: of a whole image, and of parts of one."""
BICUBIC_REACH = 2  # px


class ResampledRaster(ChunkedRaster):
    """Averages areas to shrink, and is bicubic to enlarge. It does not close its source, which others may read too."""

    def __init__(self, source: Raster, zoom: Zoom, shrunk_by: float = 1) -> None:
        """`shrunk_by` is how many rows of the file lie under a row of the source. Chunks are smaller by as much."""
        self._source, self._zoom = source, zoom
        self._margin = BICUBIC_REACH if max(zoom) > 1 else 0
        self._source_top = 0.0
        width, height = math.ceil(source.origin.width * zoom.x), math.ceil(source.origin.height * zoom.y)
        chunk, small_chunk = (
            (_whole_periods(rows / shrunk_by, zoom.y), _whole_periods(columns / shrunk_by, zoom.x))
            for rows, columns in (CHUNK, SMALL_CHUNK)
        )
        super().__init__(replace(source.origin, width=width, height=height), chunk, small_chunk)
        source.release(0, self)

    def decode(self, chunk: Window) -> Image:
        import cv2  # slow to load

        wanted, (x, y) = self._source_window(chunk), self._zoom
        self._release_source(wanted.top)
        part = read_part(self._source, wanted)
        if part.shape[:2] != wanted.shape:
            missing_rows, missing_columns = np.subtract(wanted.shape, part.shape[:2])
            part = np.pad(part, ((0, missing_rows), (0, missing_columns), (0, 0)), "edge")
        zoomed = Window(int(wanted.left * x), int(wanted.top * y), int(wanted.right * x), int(wanted.bottom * y))
        pixels = cv2.resize(part, zoomed.shape[::-1], interpolation=cv2.INTER_CUBIC if self._margin else cv2.INTER_AREA)
        return np.asarray(pixels[chunk.relative_to(zoomed).slices], np.uint8)

    def release(self, top: float, reader: object = None) -> None:
        super().release(top, reader)
        first_chunk = self.top_in_use - self.chunk[0]
        self._release_source(first_chunk / self._zoom.y - self._margin - self._zoom.y.denominator)

    def _release_source(self, top: float) -> None:
        if top > self._source_top:
            self._source_top = top
            self._source.release(top, self)

    def _source_window(self, window: Window) -> Window:
        left, right = _source_span(window.left, window.right, self._zoom.x, self._margin)
        top, bottom = _source_span(window.top, window.bottom, self._zoom.y, self._margin)
        return Window(left, top, right, bottom)


def zoom_windows(windows: Sequence[Window], zoom: Zoom) -> list[Window]:
    """The smallest windows of a zoomed image that cover those."""
    x, y = zoom
    return [
        Window(math.floor(left * x), math.floor(top * y), math.ceil(right * x), math.ceil(bottom * y))
        for left, top, right, bottom in windows
    ]


def _whole_periods(source_pixels: float, ratio: Fraction) -> int:
    """About that length once zoomed, rounded up to where both grids of pixels have an edge."""
    return math.ceil(source_pixels / ratio.denominator) * ratio.numerator


def _source_span(start: int, stop: int, ratio: Fraction, margin: int) -> tuple[int, int]:
    """The source pixels that a span of zoomed ones needs, widened to where both grids have an edge."""
    period = ratio.denominator
    first, last = math.floor((start / ratio - margin) / period), math.ceil((stop / ratio + margin) / period)
    return max(first, 0) * period, last * period
