"""Image blocking (first paper, section 2.1): which windows cover an image."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from skysift.core.manifest import SIZE_MULTIPLE
from skysift.core.window import MAX_TILE, MIN_TILE, Window, round_up
from skysift.errors import OptionError

SHRINK_BELOW = 0.7
"""Tiles of a given size shrink to fit the image only to below this share of it: back ends run one shape faster."""
ROW_PIXELS, MIN_ROW_HEIGHT = 48 << 20, 1024
"""A row of fitted windows is in memory at once, so in a very wide image they are lower, down to that height."""


@dataclass(frozen=True)
class Grid:
    """Equal windows that cover an image, row by row.

    Their sizes and corners are multiples of 32 px, so each pixel meets the network's cells in the same
    way in every window. The last row and column may overhang the image.
    """

    lefts: range
    tops: range
    tile_width: int
    tile_height: int

    def __len__(self) -> int:
        return len(self.lefts) * len(self.tops)

    def __iter__(self) -> Iterator[Window]:
        for top in self.tops:
            for left in self.lefts:
                yield Window(left, top, left + self.tile_width, top + self.tile_height)


def check_tiling(tile: int, overlap: int) -> None:
    """Raises `OptionError` unless windows can have that side and that overlap."""
    if not MIN_TILE <= tile <= MAX_TILE:
        raise OptionError(f"tile must be from {MIN_TILE} to {MAX_TILE} px, not {tile}")
    if not 0 <= overlap <= (most := round_up(tile) - SIZE_MULTIPLE):
        raise OptionError(f"overlap must be from 0 to {most} px for a tile of {tile} px, not {overlap}")


def plan(width: int, height: int, tile: int, overlap: int) -> Grid:
    """The fewest squares of `tile` px that share at least `overlap` px. They shrink only if that saves much."""
    check_tiling(tile, overlap)
    tile, overlap = round_up(tile), round_up(overlap)
    (columns, tile_width), (rows, tile_height) = (_divide(length, tile, overlap) for length in (width, height))
    tile_width, tile_height = (min(usual_side(side), tile) for side in (tile_width, tile_height))
    if tile_width * tile_height > SHRINK_BELOW * tile * tile:
        tile_width = tile_height = tile
    return Grid(_starts(width, tile_width, columns), _starts(height, tile_height, rows), tile_width, tile_height)


def fit(width: int, height: int, largest: int, overlap: int, step: int = SIZE_MULTIPLE) -> Grid:
    """The fewest windows of at most `largest` px that share `overlap` px, and no larger than they need to be.

    Their sides are multiples of `step`.
    """
    check_tiling(largest, overlap)
    largest, overlap = round_up(largest), round_up(overlap)
    highest = min(largest, round_up(max(ROW_PIXELS / width, MIN_ROW_HEIGHT, 2 * overlap)))
    (columns, tile_width), (rows, tile_height) = _divide(width, largest, overlap), _divide(height, highest, overlap)
    if columns == rows == 1:
        tile_width, tile_height = usual_side(tile_width), usual_side(tile_height)
    tile_width, tile_height = (min(round_up(side, step), largest) for side in (tile_width, tile_height))
    return Grid(_starts(width, tile_width, columns), _starts(height, tile_height, rows), tile_width, tile_height)


def usual_side(pixels: float) -> int:
    """The next of a few sides. Each new shape costs a back end time and memory, and images come in all sizes."""
    return round_up(pixels, SIZE_MULTIPLE if pixels <= 128 else 128 if pixels <= 1280 else 256)


def _divide(length: int, largest: int, overlap: int) -> tuple[int, float]:
    """How many windows cover that length, and the least side that they can have."""
    count = max(1, math.ceil((length - overlap) / (largest - overlap)))
    return count, (length + (count - 1) * overlap) / count


def _starts(length: int, side: int, count: int) -> range:
    step = max(round_up((length - side) / (count - 1)), SIZE_MULTIPLE) if count > 1 else side
    return range(0, count * step, step)
