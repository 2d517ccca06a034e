"""An image that is read a window at a time, as 8-bit RGB."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from skysift.core.boxes import Image
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError

MAX_SIDE = 1_000_000
MAX_WHOLE_PIXELS = 1 << 29
"""For what can only be decoded at once: a progressive JPEG, an image to be turned, one block of a TIFF."""


class Raster(ABC):
    """For one thread. Any order of reading works, and top to bottom is fastest."""

    origin: Origin

    @abstractmethod
    def read(self, window: Window) -> Image:
        """The pixels of a window that lies inside the image. The caller does not write to them."""

    def rows(self, top: int, bottom: int) -> Image:
        """(bottom - top, width, 3)."""
        self.release(top)
        return self.read(Window(0, top, self.origin.width, bottom))

    def read_ahead(self, bottom: float) -> None:  # noqa: B027
        """Decode down to about that row now. A little after each tile spares the network a long wait at each row."""

    def release(self, top: float, reader: object = None) -> None:  # noqa: B027
        """That reader is done with the rows above `top`. They are dropped once all readers are."""

    def limit_to(self, windows: Sequence[Window]) -> None:  # noqa: B027
        """Only those windows are wanted: the rest is not to be decoded unless it is read."""

    def close(self) -> None:  # noqa: B027
        pass


class ArrayRaster(Raster):
    """H x W x 3 bytes that are already in memory."""

    def __init__(self, pixels: Image, origin: Origin) -> None:
        self.origin, self._pixels = origin, pixels

    def read(self, window: Window) -> Image:
        return self._pixels[window.slices]


def check_whole_size(width: int, height: int, name: object, reason: str) -> None:
    if width * height > MAX_WHOLE_PIXELS:
        raise InputError(
            f"{name} {reason}, so {width} x {height} px would be decoded at once; "
            f"the limit for that is {MAX_WHOLE_PIXELS:,} px. Save it as a tiled TIFF"
        )


def read_part(raster: Raster, window: Window) -> Image:
    """As much of a window as lies in the image."""
    return raster.read(window.within(raster.origin.width, raster.origin.height))


def to_tile(part: Image, window: Window, padding: int = 0) -> Image:
    """That part in an array of its own, with the grey level `padding` where the window overhangs the image."""
    if part.shape[:2] == window.shape and part.flags.owndata and part.flags.c_contiguous:
        return part
    height, width = part.shape[:2]
    tile = np.empty((*window.shape, 3), np.uint8)
    tile[:height, :width], tile[height:], tile[:, width:] = part, padding, padding
    return tile


def is_blank(pixels: Image) -> bool:
    """Whether it is all one colour, as fill is. A few pixels settle that for almost any picture."""
    first = pixels[0, 0]
    if (pixels[::61, ::61] != first).any() or (pixels[0] != first).any():
        return False
    return bool((pixels.reshape(len(pixels), -1) == pixels[0].ravel()).all())


def cut_tiles(raster: Raster, windows: Iterable[Window]) -> Iterator[Image]:
    for window in windows:
        raster.release(window.top)
        yield to_tile(read_part(raster, window), window)
