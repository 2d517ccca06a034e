"""Closing a back end that other threads may be using."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from skysift.backends.protocol import Backend, Tile
from skysift.core.candidates import Candidates
from skysift.errors import BackendError


class SharedBackend:
    """`close` does not wait for other threads, since one may be waiting for a camera.

    Their runs fail at the next tile's result, and the last thread to leave closes the back end itself.
    """

    def __init__(self, backend: Backend) -> None:
        self.name, self.description, self.manifest = backend.name, backend.description, backend.manifest
        self.max_tile, self.tile_step = backend.max_tile, backend.tile_step
        self._backend: Backend | None = backend
        self._lock, self._inside = threading.Lock(), 0

    def check_open(self) -> Backend:
        if (backend := self._backend) is None:
            raise BackendError("this detector is closed")
        return backend

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        with self._entered() as backend:
            results = backend.run(tiles, min_score, nms)
        while True:
            with self._entered():
                found = next(results, None)
            if found is None:
                return
            yield found

    def close(self) -> None:
        with self._lock:
            backend, self._backend, unused = self._backend, None, not self._inside
        if backend is not None and unused:
            backend.close()

    @contextmanager
    def _entered(self) -> Iterator[Backend]:
        with self._lock:
            backend = self.check_open()
            self._inside += 1
        try:
            yield backend
        finally:
            with self._lock:
                self._inside -= 1
                is_last = self._backend is None and not self._inside
            if is_last:
                backend.close()
