"""Decoding each part of an image once, in bounded memory, however the windows that are read overlap."""

from __future__ import annotations

import itertools
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from skysift.core.boxes import Image
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import OutputError
from skysift.imagery.raster import Raster

CHUNK_PIXELS = 2 << 20
MEMORY_BYTES = 384 << 20
"""Enough for the rows in use of an image about 50,000 px wide. Chunks beyond it wait in a temporary file."""
KEPT_BYTES = 32 << 20
"""Nothing is released below this, so that a small image is decoded once in any order of reading."""


class _Spilled(NamedTuple):
    """A chunk in the file. It lies column by column, so that a window's part of a long strip is one read."""

    offset: int
    height: int


class ChunkedRaster(Raster):
    """Decodes chunks of one (height, width), and keeps them until they are released.

    It always goes along whole rows of chunks, since what lies beneath may be strips or a single stream.
    """

    def __init__(self, origin: Origin, chunk: tuple[int, int]) -> None:
        self.origin, self._chunk = origin, chunk
        self._held: dict[int, dict[int, Image | _Spilled]] = {}  # by top, then left
        self._lefts = range(0, origin.width, chunk[1])
        self._bytes = self._reached = 0  # in memory; and how many chunks come before the next one to read ahead
        self._file: IO[bytes] | None = None
        self._new_offsets = itertools.count(0, chunk[0] * chunk[1] * 3)
        self._free_offsets: list[int] = []

    @abstractmethod
    def decode(self, chunk: Window) -> Image: ...

    def read(self, window: Window) -> Image:
        height, width = self._chunk
        tops = range(window.top // height * height, window.bottom, height)
        for top, left in itertools.product(tops, self._lefts):
            if left not in self._held.get(top, ()):
                self._load(top, left)
        lefts = range(window.left // width * width, window.right, width)
        chunks = [Window(left, top, left + width, top + height) for top in tops for left in lefts]
        if len(chunks) == 1:
            return self._part(chunks[0], window)
        pixels = np.empty((*window.shape, 3), np.uint8)
        for chunk in chunks:
            shared = chunk & window
            pixels[shared.relative_to(window).slices] = self._part(chunk, shared)
        return pixels

    def read_ahead(self, bottom: float) -> None:
        while self._reached < min(bottom, self.origin.height) / self._chunk[0] * len(self._lefts):
            row, column = divmod(self._reached, len(self._lefts))
            self._load(row * self._chunk[0], self._lefts[column])

    def release(self, top: int) -> None:
        if self._bytes <= KEPT_BYTES and not self._file:
            return
        for passed in [start for start in self._held if start + self._chunk[0] <= top]:
            for held in self._held.pop(passed).values():
                if isinstance(held, _Spilled):
                    self._free_offsets.append(held.offset)
                else:
                    self._bytes -= held.nbytes

    def close(self) -> None:
        self._held.clear()
        if self._file:
            self._file.close()

    def _load(self, top: int, left: int) -> None:
        height, width = self._chunk
        chunk = Window(left, top, left + width, top + height).within(self.origin.width, self.origin.height)
        self._held.setdefault(top, {})[left] = self._keep(self.decode(chunk))
        self._reached = max(self._reached, top // height * len(self._lefts) + left // width + 1)

    def _part(self, chunk: Window, window: Window) -> Image:
        held, part = self._held[chunk.top][chunk.left], window.relative_to(chunk)
        if not isinstance(held, _Spilled):
            return held[part.slices]
        with self._spill(held.offset + part.left * held.height * 3) as file:
            columns = np.frombuffer(file.read(part.shape[1] * held.height * 3), np.uint8)
        return _transposed(columns.reshape(-1, held.height, 3)[:, part.top : part.bottom])

    def _keep(self, pixels: Image) -> Image | _Spilled:
        if not self._bytes or self._bytes + pixels.nbytes <= MEMORY_BYTES:
            self._bytes += pixels.nbytes
            return pixels
        offset = self._free_offsets.pop() if self._free_offsets else next(self._new_offsets)
        with self._spill(offset) as file:
            file.write(_transposed(pixels).data)
            file.flush()
        return _Spilled(offset, len(pixels))

    @contextmanager
    def _spill(self, offset: int) -> Iterator[IO[bytes]]:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.seek(offset)
            yield self._file
        except OSError as error:
            folder = tempfile.gettempdir()
            raise OutputError(f"an image this wide needs scratch space in {folder}: {error.strerror}") from error


def _transposed(pixels: Image) -> Image:
    import cv2  # slow to load, and several times faster than NumPy at this

    return np.asarray(cv2.transpose(pixels), np.uint8)
