"""Grouping tiles into batches of few shapes, and copying them into pinned memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import groupby, islice

import numpy as np

from skysift.backends.gpu.buffers import BatchShape
from skysift.backends.protocol import Tile
from skysift.core.cores import usable_cores
from skysift.core.manifest import SIZE_MULTIPLE, Manifest
from skysift.errors import OptionError
from skysift.ops.host import copy_pixels

MAX_COPY_THREADS = 4
"""One core copies about 10 GB/s, which a fast card outruns. A few reach the limit of the memory."""
BYTES_PER_COPY_THREAD = 3 << 20
"""Less is copied sooner than another thread wakes."""


class Batcher:
    """A batch has at most `most_tiles` tiles of one shape, and no more pixels than that many of the model's size.

    A tile that is larger than that goes alone.
    """

    def __init__(self, manifest: Manifest, most_tiles: int, threads: int | None) -> None:
        if most_tiles < 1:
            raise OptionError(f"batch must be at least 1, not {most_tiles}")
        side = manifest.tile + -manifest.tile % SIZE_MULTIPLE
        self.full_shape = BatchShape(most_tiles, side, side)
        self.most_tiles, self.most_pixels = most_tiles, most_tiles * side * side
        self._padding, self._threads = manifest.padding, min(threads or usable_cores(), MAX_COPY_THREADS)
        self._helpers = ThreadPoolExecutor(MAX_COPY_THREADS - 1, "skysift-copy")

    def batches(self, tiles: Iterable[Tile]) -> Iterator[tuple[BatchShape, list[Tile]]]:
        for (height, width), alike in groupby(map(checked, tiles), lambda tile: tile.shape):
            while batch := list(islice(alike, self._tiles_per_batch(height, width))):
                yield BatchShape(len(batch), height, width), batch

    def padded(self, shape: BatchShape) -> BatchShape:
        """The shape that the network runs at. Its count is a power of two or a full batch, so that plans are few."""
        power_of_two = 1 << (shape.tiles - 1).bit_length()
        return shape._replace(tiles=min(power_of_two, self._tiles_per_batch(shape.height, shape.width)))

    def copy(self, tiles: Sequence[Tile], out: np.ndarray) -> None:
        """Cut and pad the tiles into the (tiles, height, width, 3) array `out`. Each thread takes a band of rows."""
        height = out.shape[1]
        bands = max(min(self._threads, out.nbytes // BYTES_PER_COPY_THREAD), 1)

        def copy_band(band: int) -> None:
            rows = slice(height * band // bands, height * (band + 1) // bands)
            for tile, target in zip(tiles, out[:, rows], strict=True):
                pixels = tile.pixels[rows]
                filled_rows, filled_columns = pixels.shape[:2]
                copy_pixels(pixels, target[:filled_rows, :filled_columns])
                if pixels.shape != target.shape:
                    target[filled_rows:] = target[:filled_rows, filled_columns:] = self._padding

        others = [self._helpers.submit(copy_band, band) for band in range(1, bands)]
        try:
            copy_band(0)
        finally:
            wait(others)  # `out` may be freed once this returns
        for other in others:
            other.result()

    def _tiles_per_batch(self, height: int, width: int) -> int:
        return min(max(self.most_pixels // (height * width), 1), self.most_tiles)


def checked(tile: Tile) -> Tile:
    pixels, (height, width) = tile
    is_rgb = pixels.dtype == np.uint8 and pixels.shape[2:] == (3,)
    fits = is_rgb and 0 < pixels.shape[0] <= height and 0 < pixels.shape[1] <= width
    if not fits or height % SIZE_MULTIPLE or width % SIZE_MULTIPLE:
        wanted = f"uint8 (H, W, 3) pixels within sides that are multiples of {SIZE_MULTIPLE}"
        raise OptionError(f"a tile must be {wanted}, not {pixels.dtype} {pixels.shape} within {tile.shape}")
    return tile
