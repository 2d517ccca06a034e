"""An image that is read a window at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from skysift.core.boxes import Image
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError

MAX_SIDE = 1_000_000
MAX_WHOLE_PIXELS = 1 << 29
"""For what can only be decoded at once: a progressive JPEG, an image to be turned, one block of a TIFF."""


class Raster(ABC):
    """Red, green and blue, all 0 where there is no data. For one thread; reading from the top down is fastest."""

    origin: Origin
    dtype: np.dtype = np.dtype(np.uint8)
    """Before the stretch, it may be uint16 or float32 too."""

    @abstractmethod
    def read(self, window: Window) -> np.ndarray:
        """(H, W, 3) of a window that lies inside the image. The caller does not write to them."""

    def peek(self, window: Window) -> np.ndarray:
        """As `read`, for a small sample: nothing around it is decoded or kept if that can be helped."""
        return self.read(window)

    def read_ahead(self, bottom: float) -> None:  # noqa: B027
        """Decodes down to about that row now."""

    def release(self, top: float, reader: object = None) -> None:  # noqa: B027
        """That reader is done with the rows above `top`. They are dropped once all readers are."""

    def limit_to(self, windows: Sequence[Window]) -> None:  # noqa: B027
        """Only those windows are wanted: the rest is not to be decoded unless it is read."""

    def close(self) -> None:  # noqa: B027
        pass


def check_whole_size(width: int, height: int, name: object, reason: str) -> None:
    if width * height > MAX_WHOLE_PIXELS:
        raise InputError(
            f"{name} {reason}, so {width} x {height} px would be decoded at once; "
            f"the limit for that is {MAX_WHOLE_PIXELS:,} px. Save it as a tiled TIFF"
        )


def read_part(raster: Raster, window: Window) -> np.ndarray:
    """As much of a window as lies in the image."""
    return raster.read(window.within(raster.origin.width, raster.origin.height))


def is_blank(pixels: Image) -> bool:
    """Whether it is all one colour, as fill is. A few pixels settle that for almost any picture."""
    first = pixels[0, 0]
    if (pixels[::61, ::61] != first).any() or (pixels[0] != first).any():
        return False
    return bool((pixels.reshape(len(pixels), -1) == pixels[0].ravel()).all())
