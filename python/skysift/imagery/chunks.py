"""Decoding each part of an image once, in bounded memory, however the windows that are read overlap."""

from __future__ import annotations

import itertools
import tempfile
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import OutputError
from skysift.imagery.raster import Raster

CHUNK_PIXELS = 2 << 20
SMALL_CHUNK = (512, 512)
MEMORY_BYTES = 384 << 20
"""Enough for the rows in use of an image about 50,000 px wide. Chunks beyond it wait in a temporary file."""
KEPT_BYTES = 32 << 20
"""Nothing is released below this, so that a small image is decoded once in any order of reading."""


class _Spilled(NamedTuple):
    """A chunk in the temporary file. It lies column by column, so that a window's part of a long strip is one read."""

    offset: int
    height: int


class ChunkedRaster(Raster):
    """Decodes chunks of one (height, width), and keeps them until every reader has released them.

    It goes along whole rows of chunks, since what lies beneath may be strips or a single stream.
    """

    def __init__(self, origin: Origin, chunk: tuple[int, int], small_chunk: tuple[int, int] | None = None) -> None:
        """`small_chunk` takes the place of `chunk` when only parts of the image are wanted."""
        self.origin, self.chunk, self._small_chunk = origin, chunk, small_chunk or chunk
        self._held: dict[int, dict[int, np.ndarray | _Spilled]] = {}  # by top, then left
        self._wanted: dict[int, set[int]] | None = None  # lefts by top; None for all
        self._ahead = self._all_wanted()
        self._next = next(self._ahead, None)  # the (top, left) that reading ahead has reached
        self._reader_tops: dict[int, float] = {}
        self._bytes = self._file_bytes = 0
        self._file: IO[bytes] | None = None
        self._free_offsets: list[int] = []

    @abstractmethod
    def decode(self, chunk: Window) -> np.ndarray: ...

    @property
    def top_in_use(self) -> float:
        """The first row that some reader has not released."""
        return min(self._reader_tops.values(), default=0)

    def read(self, window: Window) -> np.ndarray:
        (height, width), (tops, lefts) = self.chunk, self._under(window)
        for top in tops:
            for left in sorted({*self._wanted_lefts(top), *lefts}.difference(self._held.get(top, ()))):
                self._load(top, left)
        chunks = [Window(left, top, left + width, top + height) for top in tops for left in lefts]
        if len(chunks) == 1:
            return self._part(chunks[0], window)
        pixels = np.empty((*window.shape, 3), self.dtype)
        for chunk in chunks:
            shared = chunk & window
            pixels[shared.relative_to(window).slices] = self._part(chunk, shared)
        return pixels

    def peek(self, window: Window) -> np.ndarray:
        is_small = self.origin.width * self.origin.height * 3 * self.dtype.itemsize <= KEPT_BYTES
        return self.read(window) if is_small and self._wanted is None else self.decode(window)

    def read_ahead(self, bottom: float) -> None:
        while self._next is not None:
            top, left = self._next
            if top + self.chunk[0] * left / self.origin.width >= bottom:  # part of a row of chunks counts in proportion
                return
            if left not in self._held.get(top, ()) and top + self.chunk[0] > self.top_in_use:
                self._load(top, left)
            self._next = next(self._ahead, None)

    def limit_to(self, windows: Sequence[Window]) -> None:
        if not self._held and not self._file:
            self.chunk = self._small_chunk
        self._wanted = {}
        for window in windows:
            tops, lefts = self._under(window.within(self.origin.width, self.origin.height))
            for top in tops:
                self._wanted.setdefault(top, set()).update(lefts)
        self._ahead = self._all_wanted()
        self._next = next(self._ahead, None)

    def release(self, top: float, reader: object = None) -> None:
        self._reader_tops[id(reader)] = top
        if self._bytes <= KEPT_BYTES and not self._file:
            return
        for passed in [start for start in self._held if start + self.chunk[0] <= self.top_in_use]:
            for held in self._held.pop(passed).values():
                if isinstance(held, _Spilled):
                    self._free_offsets.append(held.offset)
                else:
                    self._bytes -= held.nbytes

    def close(self) -> None:
        self._held.clear()
        self._ahead.close()
        if self._file:
            self._file.close()

    def _under(self, window: Window) -> tuple[range, range]:
        """The tops and the lefts of the chunks that a window touches."""
        height, width = self.chunk
        first_top, first_left = window.top // height * height, window.left // width * width
        return range(first_top, window.bottom, height), range(first_left, window.right, width)

    def _wanted_lefts(self, top: int) -> Sequence[int]:
        return range(0, self.origin.width, self.chunk[1]) if self._wanted is None else sorted(self._wanted.get(top, ()))

    def _all_wanted(self, first_top: int = 0) -> Generator[tuple[int, int], None, None]:
        for top in range(first_top, self.origin.height, self.chunk[0]):
            yield from itertools.product([top], self._wanted_lefts(top))

    def _chunk_at(self, top: int, left: int) -> Window:
        return Window(left, top, left + self.chunk[1], top + self.chunk[0]).within(
            self.origin.width, self.origin.height
        )

    def _expect(self, chunks: Iterator[Window]) -> None:
        """Those chunks will be decoded next, in that order, so a subclass may start on them."""

    def _load(self, top: int, left: int) -> None:
        following = (place for place in self._all_wanted(top) if place > (top, left))
        missing = ((top, left) for top, left in following if left not in self._held.get(top, ()))
        self._expect(itertools.starmap(self._chunk_at, itertools.chain([(top, left)], missing)))
        pixels = self._keep(self.decode(self._chunk_at(top, left)))
        self._held.setdefault(top, {})[left] = pixels

    def _part(self, chunk: Window, window: Window) -> np.ndarray:
        held, part = self._held[chunk.top][chunk.left], window.relative_to(chunk)
        if not isinstance(held, _Spilled):
            return held[part.slices]
        column_bytes = held.height * 3 * self.dtype.itemsize
        with self._file_at(held.offset + part.left * column_bytes) as file:
            columns = np.frombuffer(file.read(part.shape[1] * column_bytes), self.dtype)
        return _transposed(columns.reshape(-1, held.height, 3)[:, part.top : part.bottom])

    def _keep(self, pixels: np.ndarray) -> np.ndarray | _Spilled:
        if not self._bytes or self._bytes + pixels.nbytes <= MEMORY_BYTES:
            self._bytes += pixels.nbytes
            return pixels
        if not self._free_offsets:
            self._free_offsets.append(self._file_bytes)
            self._file_bytes += self.chunk[0] * self.chunk[1] * 3 * self.dtype.itemsize
        offset = self._free_offsets.pop()
        with self._file_at(offset) as file:
            file.write(_transposed(pixels).data)
            file.flush()
        return _Spilled(offset, len(pixels))

    @contextmanager
    def _file_at(self, offset: int) -> Iterator[IO[bytes]]:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.seek(offset)
            yield self._file
        except OSError as error:
            folder = tempfile.gettempdir()
            raise OutputError(f"an image this large needs scratch space in {folder}: {error.strerror}") from error


def _transposed(pixels: np.ndarray) -> np.ndarray:
    import cv2  # slow to load, and several times faster than NumPy at this

    return cv2.transpose(pixels)
