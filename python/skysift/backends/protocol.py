"""What the detector asks of a back end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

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
        if self.device < 0:
            raise OptionError(f"device must be 0 or more, not {self.device}")


class Backend(Protocol):
    """Safe to use from several threads at once."""

    name: str
    description: str
    """For people: the precision as its first word, then what it runs on."""
    manifest: Manifest

    def run(self, tiles: Iterable[Image], min_score: float, nms: float) -> Iterator[Candidates]:
        """Each tile's boxes after NMS by the manifest's metric, best first, in the tiles' order.

        Tiles are contiguous (H, W, 3) arrays whose sides are multiples of 32. The back end takes a few
        ahead, so that making the next ones overlaps with running these.
        """

    def close(self) -> None: ...
