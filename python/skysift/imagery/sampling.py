"""Small patches that stand for a whole image."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from skysift.core.window import Window

PATCH = 64  # px
PATCHES_A_SIDE = 8


def patches(width: int, height: int, count: int = PATCHES_A_SIDE) -> Iterator[Window]:
    """Up to `count` rows of as many, spread evenly. They depend on the size alone, never on a file's layout."""
    for top, left in product(_starts(height, count), _starts(width, count)):
        yield Window(left, top, min(left + PATCH, width), min(top + PATCH, height))


def _starts(length: int, count: int) -> list[int]:
    places = -(-length // PATCH)
    return sorted({int((index + 0.5) * places / count) * PATCH for index in range(count)})
