"""Where a detector's time goes, as seen from between it and its back end."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from skysift.backends.protocol import Backend, Tile
from skysift.core.candidates import Candidates

STAGES = ("read", "network", "merge")
T = TypeVar("T")


class StageClock:
    """A back end that passes all on to another, and gives each moment of the calling thread to one stage.

    Waiting for a tile is `read`, waiting for its boxes is `network`, and all else is `merge`.
    """

    def __init__(self, backend: Backend) -> None:
        self.name, self.description, self.manifest = backend.name, backend.description, backend.manifest
        self.max_tile, self.tile_step = backend.max_tile, backend.tile_step
        self._backend = backend
        self._seconds = dict.fromkeys(STAGES, 0.0)
        self._stage, self._since = "merge", time.perf_counter()

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        return self._timed("network", self._backend.run(self._timed("read", tiles), min_score, nms))

    def close(self) -> None:
        self._backend.close()

    def lap(self) -> dict[str, float]:
        """The seconds of each stage since the last lap."""
        self._enter(self._stage)
        seconds, self._seconds = self._seconds, dict.fromkeys(STAGES, 0.0)
        return seconds

    def _timed(self, stage: str, source: Iterable[T]) -> Iterator[T]:
        outer = self._enter(stage)
        for value in source:
            self._enter(outer)
            yield value
            outer = self._enter(stage)
        self._enter(outer)

    def _enter(self, stage: str) -> str:
        """Returns the stage that this ends."""
        now, ended = time.perf_counter(), self._stage
        self._seconds[ended] += now - self._since
        self._stage, self._since = stage, now
        return ended
