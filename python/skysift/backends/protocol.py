"""What the detector asks of a back end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from skysift.core.boxes import Image
from skysift.core.candidates import Candidates
from skysift.core.manifest import Manifest
from skysift.errors import OptionError


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the back end."""

    precision: str | None = None
    threads: int | None = None
    device: int = 0

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise OptionError(f"threads must be at least 1, not {self.threads}")
        if isinstance(self.device, str):
            raise OptionError(f"device is a GPU's number, not {self.device!r}: `backend` chooses the CPU or a GPU")
        if self.device < 0:
            raise OptionError(f"device must be 0 or more, not {self.device}")


class Tile(NamedTuple):
    """One input of the network. The back end pads `pixels` to `shape` at the right and the bottom."""

    pixels: Image
    """uint8 (h, w, 3) with any strides: usually a view of the image, which must not change until its result is out."""
    shape: tuple[int, int]
    """Height and width: at least those of `pixels`, and multiples of 32."""

    @classmethod
    def whole(cls, pixels: Image) -> Tile:
        """A tile that needs no padding."""
        return cls(pixels, (pixels.shape[0], pixels.shape[1]))

    def padded(self, padding: int) -> Image:
        """The tile as a contiguous (*shape, 3) array, which is `pixels` itself where that is one already."""
        if self.pixels.shape[:2] == self.shape:
            return np.ascontiguousarray(self.pixels)
        (height, width), out = self.pixels.shape[:2], np.empty((*self.shape, 3), np.uint8)
        out[:height, :width], out[height:], out[:height, width:] = self.pixels, padding, padding
        return out


class Backend(Protocol):
    """Safe to use from several threads at once."""

    name: str
    description: str
    """For people: the precision as its first word, then what it runs on."""
    manifest: Manifest
    max_tile: int
    """The largest side in pixels that windows should have, where the user names none."""
    tile_step: int
    """Windows that are fitted to an image have sides that are multiples of this, so that their shapes are few."""

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        """Each tile's boxes after NMS by the manifest's metric, best first, in the tiles' order.

        The back end takes a few tiles ahead, so that making the next ones overlaps with running these.
        """

    def close(self) -> None: ...
