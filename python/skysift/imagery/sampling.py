"""Small patches that stand for a whole image."""

from __future__ import annotations

from skysift.core.window import Window

PATCH = 64  # px
PATCHES_A_SIDE = 8


def patches(width: int, height: int, count: int = PATCHES_A_SIDE) -> list[Window]:
    """Up to `count` rows of as many, spread evenly. They depend on the size alone, never on a file's layout."""
    return [
        Window(left, top, left + PATCH, top + PATCH).within(width, height)
        for top in _starts(height, count)
        for left in _starts(width, count)
    ]


def _starts(length: int, count: int) -> list[int]:
    places = -(-length // PATCH)
    return sorted({int((index + 0.5) * places / count) * PATCH for index in range(count)})
