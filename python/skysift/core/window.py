"""Rectangles of pixels."""

from __future__ import annotations

import math
from typing import NamedTuple

from skysift.core.manifest import SIZE_MULTIPLE

MIN_TILE, MAX_TILE = 64, 8192


class Window(NamedTuple):
    """A rectangle of pixels. `right` and `bottom` are just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def __and__(self, other: Window) -> Window:
        return Window(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def within(self, width: int, height: int) -> Window:
        return self & Window(0, 0, width, height)

    def relative_to(self, other: Window) -> Window:
        return Window(self.left - other.left, self.top - other.top, self.right - other.left, self.bottom - other.top)


def round_up(pixels: float, multiple: int = SIZE_MULTIPLE) -> int:
    return math.ceil(pixels / multiple) * multiple
