"""Files that GDAL streams, decoded on other threads a little ahead of the reader."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from rasterio.enums import Interleaving
from rasterio.io import DatasetReader

from skysift.core.cores import usable_cores
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError
from skysift.imagery import gdal_bands, placement
from skysift.imagery.bands import Colours
from skysift.imagery.chunks import CHUNK_PIXELS, SMALL_CHUNK, ChunkedRaster
from skysift.imagery.gdal import File, pixel_bytes
from skysift.imagery.raster import Raster

MAX_THREADS = 8
VRT_CHUNK = (512, 4096)
CACHED_BYTES = {"GTiff": 16 << 20}
DEFAULT_CACHED_BYTES = 128 << 20
"""GDAL keeps decoded blocks until its cache, of 5% of the machine's memory, is full, and that size belongs to the whole
process. Closing a dataset frees its blocks. So a file is opened anew after this much, if it can be entered anywhere."""


class GdalRaster(ChunkedRaster):
    def __init__(
        self,
        file: File,
        origin_image: object,
        bands: tuple[int, ...] | None,
        max_pixels: int | None,
        fallback: Raster | None = None,
    ) -> None:
        """`fallback` gives the same image from the first chunk on that GDAL refuses."""
        self._fallback, self._has_failed = fallback, False
        self._file_to_read, self.resources = file, ExitStack()
        """What is closed with it."""
        self._datasets: dict[tuple[int, int], tuple[DatasetReader, int]] = {}  # by thread and band; with bytes read
        self._decoding: dict[Window, Future[np.ndarray]] = {}
        try:
            file.call(self._open, origin_image, bands, max_pixels)
        except BaseException:
            self._close_files()
            raise
        self._pool = ThreadPoolExecutor(self._threads, "skysift-decode")

    def decode(self, chunk: Window) -> np.ndarray:
        if not self._has_failed:
            try:
                return (self._decoding.pop(chunk, None) or self._start(chunk)).result()
            except InputError:
                if self._fallback is None:
                    raise
                self._has_failed = True
        assert self._fallback is not None
        return self._fallback.read(chunk)

    def _expect(self, chunks: Iterator[Window]) -> None:
        if self._has_failed:
            return
        started = self._decoding
        self._decoding = {
            chunk: started.get(chunk) or self._start(chunk) for chunk in islice(chunks, self._threads + 1)
        }

    def close(self) -> None:
        super().close()
        self._pool.shutdown(cancel_futures=True)
        self._decoding.clear()
        self._fallback = None
        self._close_files()

    def _open(self, origin_image: object, bands: tuple[int, ...] | None, max_pixels: int | None) -> None:
        file = self._file_to_read
        with file.open(sidecars=True) as dataset:
            gdal_bands.check(dataset, file.name, max_pixels)
            georeference, notes = placement.georeference_of(dataset, file.name, file.path)
            if len(dataset.subdatasets) > 1 and dataset.driver in ("GTiff", "NITF"):
                notes += (f"{file.name} holds {len(dataset.subdatasets)} images, of which only the first is read",)
            origin = Origin(origin_image, dataset.width, dataset.height, bands, georeference)
            super().__init__(origin, *_chunk_shapes(dataset))
            is_tiff, is_seekable = dataset.driver == "GTiff", file.is_seekable(dataset)
            self._threads = min(usable_cores(), MAX_THREADS) if is_tiff and is_seekable else 1
            self._cached_bytes = CACHED_BYTES.get(dataset.driver, DEFAULT_CACHED_BYTES) if is_seekable else np.inf
            self._pixel_bytes = pixel_bytes(dataset)
            # Each band may be one compressed stream, which starts again whenever its reader turns to another.
            self._reader_for_each_band = is_tiff and not is_seekable and dataset.interleaving == Interleaving.band
            # Direct reading of uncompressed pixels is over twice as fast, but in strips it overlooks a truncated file.
            self._is_direct = dataset.block_shapes[0][1] < dataset.width and not file.options
            with file.open() as plain:
                read_mask = self._read_mask if gdal_bands.has_mask(plain) else self._mask_file_reader()
            self._colours = Colours(gdal_bands.describe(dataset, file.name, self._read_bands, read_mask), bands)
            self.dtype, self.origin = self._colours.dtype, replace(origin, notes=notes + self._colours.notes)

    def _start(self, window: Window) -> Future[np.ndarray]:
        return self._pool.submit(self._file_to_read.call, self._colours.read, window)

    def _read_bands(self, bands: Sequence[int], window: Window) -> np.ndarray:
        if self._reader_for_each_band:
            return np.dstack([gdal_bands.read_bands(self._dataset(window, band), [band], window) for band in bands])
        return gdal_bands.read_bands(self._dataset(window), bands, window)

    def _read_mask(self, window: Window) -> np.ndarray:
        return gdal_bands.read_mask(self._dataset(window), window)

    def _dataset(self, window: Window, band: int = 0) -> DatasetReader:
        """This thread's, for reading that window."""
        key = threading.get_ident(), band
        dataset, cached = self._datasets.get(key, (None, 0))
        if dataset is not None and cached > self._cached_bytes:
            dataset.close()
        if dataset is None or dataset.closed:
            dataset, cached = self._file_to_read.open(GTIFF_DIRECT_IO=self._is_direct), 0
        self._datasets[key] = dataset, cached + window.shape[0] * window.shape[1] * self._pixel_bytes
        return dataset

    def _mask_file_reader(self) -> partial[np.ndarray] | None:
        """GDAL's mask file is a TIFF beside the image. It is opened here, as that and nothing else."""
        path = self._file_to_read.path
        for mask_path in filter(Path.is_file, [Path(f"{path}.msk"), Path(f"{path}.MSK")] if path else []):
            mask = File.at(mask_path, self.resources)
            with mask.open() as dataset:
                if dataset.driver != "GTiff" or dataset.shape != (self.origin.height, self.origin.width):
                    raise InputError(f"{mask_path} is not a TIFF of the size of {path}, so it cannot be its mask")
            return partial(_read_mask_file, mask)
        return None

    def _close_files(self) -> None:
        for dataset, _ in self._datasets.values():
            dataset.close()
        self._datasets.clear()
        self.resources.close()


def _read_mask_file(mask: File, window: Window) -> np.ndarray:
    with mask.open() as dataset:
        return gdal_bands.read_bands(dataset, range(1, dataset.count + 1), window).max(2)


def _chunk_shapes(dataset: DatasetReader) -> list[tuple[int, int]]:
    """The (height, width) of a chunk of whole blocks: for reading all of an image, and for reading parts."""
    if dataset.driver == "VRT":
        return [VRT_CHUNK, SMALL_CHUNK]
    shapes = []
    for pixels in (CHUNK_PIXELS, SMALL_CHUNK[0] * SMALL_CHUNK[1]):
        height, width = dataset.block_shapes[0]
        width = min(width * max(pixels // (height * width), 1), dataset.width)
        shapes.append((height * max(pixels // (height * width), 1), width))
    return shapes
