"""Image blocking (first paper, section 2.1): the plan of windows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from skysift.core.manifest import SIZE_MULTIPLE
from skysift.core.window import MAX_TILE, MIN_TILE, Window, round_up
from skysift.errors import OptionError

SHRINK_BELOW = 0.7
"""Windows shrink to fit the image only to below this share of a full tile: back ends run one fixed shape faster."""


@dataclass(frozen=True)
class Grid:
    """Equal windows that cover an image, row by row.

    Their sizes and corners are multiples of 32 px, so each pixel meets the network's cells in the same
    way in every window. The last row and column may overhang the image.
    """

    width: int
    height: int
    lefts: range
    tops: range
    tile_width: int
    tile_height: int
    overlap: int

    def __len__(self) -> int:
        return len(self.lefts) * len(self.tops)

    def __iter__(self) -> Iterator[Window]:
        for top in self.tops:
            for left in self.lefts:
                yield Window(left, top, left + self.tile_width, top + self.tile_height)


def check_tiling(tile: int, overlap: int) -> None:
    if not MIN_TILE <= tile <= MAX_TILE:
        raise OptionError(f"tile must be from {MIN_TILE} to {MAX_TILE} px, not {tile}")
    if not 0 <= overlap <= (most := round_up(tile) - SIZE_MULTIPLE):
        raise OptionError(f"overlap must be from 0 to {most} px for a tile of {tile} px, not {overlap}")


def plan(width: int, height: int, tile: int, overlap: int) -> Grid:
    """The fewest windows of at most `tile` px that share at least `overlap` px, spread evenly over the image."""
    check_tiling(tile, overlap)
    tile, overlap = round_up(tile), round_up(overlap)
    columns, rows = (max(1, math.ceil((length - overlap) / (tile - overlap))) for length in (width, height))
    tile_width, tile_height = (
        min(_usual_side((length + (n - 1) * overlap) / n), tile) for length, n in ((width, columns), (height, rows))
    )
    if tile_width * tile_height > SHRINK_BELOW * tile * tile:
        tile_width = tile_height = tile
    lefts, tops = _starts(width, tile_width, columns), _starts(height, tile_height, rows)
    return Grid(width, height, lefts, tops, tile_width, tile_height, overlap)


def _usual_side(pixels: float) -> int:
    """The next of a few sides. Each new shape costs a back end time and memory, and images come in all sizes."""
    step = SIZE_MULTIPLE * (1 if pixels <= 256 else 2 if pixels <= 512 else 4)
    return math.ceil(pixels / step) * step


def _starts(length: int, size: int, count: int) -> range:
    step = round_up((length - size) / (count - 1)) if count > 1 else size
    return range(0, count * step, step)
