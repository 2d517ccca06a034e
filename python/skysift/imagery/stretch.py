"""From values of any depth to the bytes that the network sees.

An 8-bit picture passes unchanged, unless it is dim. Any other image gets a linear stretch, the same for all three
bands, that varies slowly over the ground: it is chosen at the corners of square blocks, each from the four blocks
around it, and blended between them. So detailed ground looks the same whatever lies more than two blocks away.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skysift.core.boxes import Image
from skysift.core.window import Window
from skysift.imagery.chunks import ChunkedRaster
from skysift.imagery.exposure import CELL, Cells, Exposure, expose, measure
from skysift.imagery.fill import in_all_bands
from skysift.imagery.raster import Raster, read_part
from skysift.imagery.tone import ENOUGH_WEIGHT, Tone, to_bytes

BLOCK = 512  # px
_HEADROOM, _FOOTROOM = 1.2, 0.05
"""Broad bright ground, such as an apron or snow, is kept below white by this factor; and water this far above black."""


class StretchedRaster(ChunkedRaster):
    """The source as bytes. It is first looked at when it is first read."""

    def __init__(self, source: Raster) -> None:
        super().__init__(source.origin, (BLOCK, BLOCK))
        self._source, self._decoded_top = source, 0
        self._block_rows, self._block_columns = -(-self.origin.height // BLOCK), -(-self.origin.width // BLOCK)
        self._tone = Tone(source)
        self._cells: dict[tuple[int, int], Cells] = {}  # by the block's row and column
        self._exposures: dict[tuple[int, int], Exposure | None] = {}  # by the first of four blocks

    def read(self, window: Window) -> Image:
        return self._source.read(window) if self._is_unchanged else super().read(window)

    def read_ahead(self, bottom: float) -> None:
        if self._is_unchanged:
            self._source.read_ahead(bottom)
        else:
            super().read_ahead(bottom)

    def release(self, top: float, reader: object = None) -> None:
        super().release(top, reader)
        self._source.release(max(self.top_in_use, self._decoded_top), self)

    def limit_to(self, windows: Sequence[Window]) -> None:
        super().limit_to(windows)
        self._source.limit_to(windows)

    def close(self) -> None:
        super().close()
        self._source.close()

    def decode(self, chunk: Window) -> Image:
        import cv2  # slow to load

        if self._tone.full_scale is not None:
            pixels = to_bytes(self._source.read(chunk), self._tone.full_scale)
            pixels = pixels if self._tone.brightening is None else self._tone.brightening[pixels]
        else:
            black, white = self._levels(chunk.top // BLOCK, chunk.left // BLOCK)
            values, gain = self._source.read(chunk), 255 / (white - black)
            scaled = cv2.multiply(values, _per_pixel(gain, chunk), dtype=cv2.CV_32F)
            pixels = np.asarray(cv2.subtract(scaled, _per_pixel(black * gain, chunk), dtype=cv2.CV_8U), np.uint8)
            if black.min() < 0:
                pixels[in_all_bands(values == 0)] = 0
        self._decoded_top = max(self._decoded_top, chunk.top)
        self._source.release(self._decoded_top, self)
        return pixels

    def _levels(self, row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The values that become black and white, at each corner of each of a block's cells."""
        along = np.linspace(0, 1, BLOCK // CELL + 1)
        nearness = (1 - along, along)
        parts = [
            (exposure, np.outer(nearness[down], nearness[across]) * exposure.weight)
            for down in (0, 1)
            for across in (0, 1)
            if (exposure := self._exposure_around(row + down, column + across))
        ]
        if not parts:
            return np.zeros((len(along),) * 2), np.ones((len(along),) * 2)
        lacking = np.maximum(ENOUGH_WEIGHT - sum(weights for _, weights in parts), 0)
        if lacking.any():  # as at sea
            parts.append((self._tone.exposure or parts[0][0], lacking))
        total = sum(weights for _, weights in parts)
        black = sum(exposure.black * weights for exposure, weights in parts) / total
        white = sum(exposure.white * weights for exposure, weights in parts) / total

        darkest, brightest = self._around_corners(row, column)
        white = np.fmax(white, black + _HEADROOM * (darkest - black))
        return np.fmin(black, brightest - _FOOTROOM * (white - brightest)), white

    def _around_corners(self, row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
        """At each corner of a block's cells: what most of all four cells there is brighter than, and darker than."""
        side = BLOCK // CELL
        quartiles = np.full((2, 3 * side, 3 * side), np.nan)  # of this block and the eight around it
        for down in range(3):
            for across in range(3):
                if cells := self._cells_of(row + down - 1, column + across - 1):
                    rows, columns = cells.low.shape
                    place = quartiles[:, down * side :, across * side :][:, :rows, :columns]
                    place[:] = cells.lower_quartile, cells.upper_quartile
        near = quartiles[:, side - 1 : 2 * side + 1, side - 1 : 2 * side + 1]
        lower, upper = np.lib.stride_tricks.sliding_window_view(near, (2, 2), (1, 2))
        return np.fmin.reduce(lower, (2, 3)), np.fmax.reduce(upper, (2, 3))

    def _exposure_around(self, row: int, column: int) -> Exposure | None:
        """Of the four blocks that meet at a corner; at the image's border, of the nearest four."""
        first = max(min(row, self._block_rows - 1) - 1, 0), max(min(column, self._block_columns - 1) - 1, 0)
        if first not in self._exposures:
            blocks = [self._cells_of(first[0] + down, first[1] + across) for down in (0, 1) for across in (0, 1)]
            self._exposures[first] = expose(Cells.joined([cells for cells in blocks if cells]))
        return self._exposures[first]

    def _cells_of(self, row: int, column: int) -> Cells | None:
        if not (0 <= row < self._block_rows and 0 <= column < self._block_columns):
            return None
        if (row, column) not in self._cells:
            block = Window(column * BLOCK, row * BLOCK, (column + 1) * BLOCK, (row + 1) * BLOCK)
            self._cells[row, column] = measure(read_part(self._source, block))
        return self._cells[row, column]

    @property
    def _is_unchanged(self) -> bool:
        return self._source.dtype == np.uint8 and self._tone.brightening is None


def _per_pixel(at_corners: np.ndarray, chunk: Window) -> np.ndarray:
    """Values at the corners of a block's cells, blended to (H, W, 3)."""
    import cv2  # slow to load

    blended = cv2.resize(at_corners.astype(np.float32), None, fx=CELL, fy=CELL, interpolation=cv2.INTER_LINEAR)
    height, width = chunk.shape
    return cv2.cvtColor(blended[CELL // 2 :, CELL // 2 :][:height, :width], cv2.COLOR_GRAY2RGB)
