"""Running many clients' images as one stream, so that they share the back end's batches."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future

from skysift.core.detections import Detections
from skysift.detector import Detector
from skysift.pipeline.options import Options


class Batcher:
    """A queue of images, which one thread detects in the order that they came."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._waiting: dict[Future[Detections], tuple[bytes, Options]] = {}
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="skysift-batcher", daemon=True)
        self._thread.start()

    def submit(self, image: bytes, options: Options) -> Future[Detections]:
        """The future's error is this image's own, unless the back end fails. Cancelling it frees the image."""
        future: Future[Detections] = Future()
        future.add_done_callback(self._forget)
        with self._changed:
            self._waiting[future] = image, options
            self._changed.notify()
        return future

    def close(self) -> None:
        """Returns once the images that were submitted are done."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _forget(self, future: Future[Detections]) -> None:
        with self._changed:
            self._waiting.pop(future, None)

    def _work(self) -> None:
        while options := self._wait_for_options():
            taken: deque[Future[Detections]] = deque()
            try:
                for outcome in self._detector.attempt(self._take(options, taken), options):
                    future = taken.popleft()
                    if isinstance(outcome, Exception):
                        future.set_exception(outcome)
                    else:
                        future.set_result(outcome)
            except Exception as error:
                if not taken:  # it failed before the first image, which must not be tried for ever
                    next(self._take(options, taken), None)
                for future in taken:
                    future.set_exception(error)

    def _wait_for_options(self) -> Options | None:
        """Those of the next image, or None at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            return next((options for _, options in self._waiting.values()), None)

    def _take(self, shared: Options, taken: deque[Future[Detections]]) -> Iterator[tuple[bytes, Options]]:
        """Waiting images, until there is none, or one needs other thresholds than this run of the back end has."""
        while True:
            with self._changed:
                future, item = next(iter(self._waiting.items()), (None, (b"", shared)))
                if future is None or (item[1].score, item[1].nms) != (shared.score, shared.nms):
                    return
                del self._waiting[future]
            if future.set_running_or_notify_cancel():
                taken.append(future)
                yield item
