"""Keeping a back end fed across images, and giving their results in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from skysift.backends.protocol import Backend, Tile
from skysift.core.detections import Detections
from skysift.pipeline.feed import Feed
from skysift.pipeline.request import Request
from skysift.pipeline.task import ImageTask

OPEN_PIXELS = 128 << 20
"""No further image is begun while those under way hold more."""


class Stream:
    """One run over the tasks of a feed. Up to `readers` images are opened and decoded ahead, each on a thread."""

    def __init__(self, feed: Feed, readers: int, progress: Callable[[float], None] | None = None) -> None:
        self._feed, self._readers, self._progress = feed, readers, progress
        self._pool = ThreadPoolExecutor(readers, "skysift-read")
        self._ahead: deque[tuple[ImageTask, Future[ImageTask] | None]] = deque()
        self._begun: deque[ImageTask] = deque()
        self._running: deque[ImageTask] = deque()  # an entry for each tile that the back end has
        self._is_paused = self._has_ended = False
        self._failure: Exception | None = None  # the feed's own, held back until the images before it are done

    def outcomes(self, backend: Backend, request: Request) -> Generator[Detections | Exception, None, None]:
        """Each image's result, or the error that it ended in. An error of the feed or the back end is raised."""
        try:
            while self._begun or self._ahead or not self._has_ended:
                for found in backend.run(self._tiles(), request.min_score, request.nms):
                    self._running.popleft().add(found)
                    yield from self._finished()
                yield from self._finished()
                self._is_paused &= bool(self._begun or self._ahead)
        finally:
            self._feed.close()
            self._pool.shutdown(cancel_futures=True)
            for task in (*self._begun, *(task for task, _ in self._ahead)):
                task.close()
        if self._failure:
            raise self._failure

    def _finished(self) -> Iterator[Detections | Exception]:
        self._report()
        while self._begun and (outcome := self._begun[0].outcome) is not None:
            self._begun.popleft()
            yield outcome
            self._report()

    def _report(self) -> None:
        if self._progress and self._begun:
            self._progress(self._begun[0].share_done)

    def _tiles(self) -> Iterator[Tile]:
        """Ends when no tile is ready, so that the back end gives up the results that it holds."""
        while task := next((task for task in self._begun if task.has_tiles), None) or self._begin_next():
            if task.has_tiles and (tile := task.next_tile()) is not None:
                self._running.append(task)
                yield tile
            elif task.outcome is not None:
                return  # no tile's result will announce it, and blank images must not pile up
            else:
                self._report()

    def _begin_next(self) -> ImageTask | None:
        if sum(task.pixels for task in self._begun) > OPEN_PIXELS:
            return None
        while len(self._ahead) <= self._readers and (task := self._take()):
            self._ahead.append((task, self._pool.submit(task.start) if self._ahead else None))
        if not self._ahead:
            return None
        task, opening = self._ahead.popleft()
        self._begun.append(task)
        return opening.result() if opening else task.start()

    def _take(self) -> ImageTask | None:
        if self._is_paused or self._has_ended:
            return None
        try:
            task = next(self._feed)
        except Exception as error:
            self._has_ended, self._failure = True, None if isinstance(error, StopIteration) else error
            return None
        self._is_paused = task is None
        return task
