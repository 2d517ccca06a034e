"""The work on one image, as a source of tiles and a sink for their boxes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from skysift.backends.protocol import Tile
from skysift.core.candidates import NOTHING, Candidates
from skysift.core.detections import Detections
from skysift.core.scale import Scale
from skysift.imagery.scene import Source
from skysift.imagery.video import Frame
from skysift.pipeline.pyramid import HELD_PIXELS, Batch, Pyramid
from skysift.pipeline.request import Request
from skysift.pipeline.search import search

PRELOADED_PIXELS = 16 << 20
"""An image up to this size is decoded as it is opened, which can be on another thread."""


class ImageTask:
    """Its tiles go out ahead of their boxes, and the last boxes of a batch may lead to more tiles.

    Attributes:
        outcome: None until the end, and then the result or the error.
        pixels: About how many it keeps in memory.
    """

    def __init__(self, source: Source | Frame, request: Request, scale: Scale | None = None) -> None:
        self._source, self._request, self._scale = source, request, scale
        self.outcome: Detections | Exception | None = None
        self.pixels = 0
        self._pyramid: Pyramid | None = None
        self._unread: deque[int] = deque()  # indexes into the batch
        self._running: deque[int] = deque()
        self._planned_area = self._done_area = 0
        self.share_done = 0.0

    @property
    def has_tiles(self) -> bool:
        return bool(self._unread)

    def start(self) -> ImageTask:
        try:
            source = self._source.pixels if isinstance(self._source, Frame) else self._source
            self._pyramid = Pyramid(source, self._request.options)
            self.pixels = min(self._pyramid.scene.width * self._pyramid.scene.height, HELD_PIXELS)
            self._steps = search(self._pyramid, self._request, self._scale)
            self._advance(None)
            if self.has_tiles and max(self.pixels, self._planned_area) <= PRELOADED_PIXELS:
                self._tiles: Iterator[Tile | None] = iter(list(self._tiles))
        except Exception as error:
            self._end(error)
        return self

    def next_tile(self) -> Tile | None:
        """The next window's pixels. None if they are blank, or cannot be read."""
        index = self._unread.popleft()
        try:
            if (tile := next(self._tiles)) is not None:
                self._running.append(index)
                return tile
            self._record(index, NOTHING)
        except Exception as error:
            self._end(error)
        return None

    def add(self, found: Candidates) -> None:
        """Takes the boxes of the oldest tile that has none yet."""
        if self.outcome is None:
            self._record(self._running.popleft(), found)

    def close(self) -> None:
        self._unread.clear()
        self._tiles = iter(())
        if self._pyramid:
            self._pyramid.close()

    def _record(self, index: int, found: Candidates) -> None:
        self._results[index] = found
        self._done_area += self._batch.crops[index].window.area
        expected = self._planned_area if self._batch.is_last else max(self._planned_area, self.pixels)
        self.share_done = max(self.share_done, self._done_area / (expected + 1))
        if not self._unread and not self._running:
            self._advance(self._results)

    def _advance(self, results: list[Candidates] | None) -> None:
        assert self._pyramid
        try:
            self._batch: Batch = next(self._steps) if results is None else self._steps.send(results)
        except StopIteration as end:
            self._end(self._with_frame(end.value))
            return
        self._tiles = self._pyramid.tiles(self._batch)
        self._results = [NOTHING] * len(self._batch.crops)
        self._unread.extend(range(len(self._results)))
        self._planned_area += sum(crop.window.area for crop in self._batch.crops)

    def _with_frame(self, found: Detections) -> Detections:
        if not isinstance(self._source, Frame) or not found.origin:
            return found
        return replace(found, origin=replace(found.origin, frame=self._source.number, time=self._source.time))

    def _end(self, outcome: Detections | Exception) -> None:
        self.outcome, self.share_done = outcome, 1.0
        self.close()
