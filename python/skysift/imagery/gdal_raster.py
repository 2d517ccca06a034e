"""Rasters that GDAL streams: TIFF, PNG, JPEG 2000, VRT, BMP, WebP and very large JPEG."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, Interleaving, MaskFlags

from skysift.core.boxes import Image
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError
from skysift.imagery import gdal
from skysift.imagery.chunks import CHUNK_PIXELS, ChunkedRaster
from skysift.imagery.pixels import PATCH, Renderer, choose_bands
from skysift.imagery.raster import MAX_SIDE, check_whole_size

MAX_BLOCK_BYTES = 4 << 30
CACHE_BYTES = 32 << 20
VRT_CHUNK, VRT_CACHE_BYTES = (512, 4096), 128 << 20
"""Tall chunks suit sources in tiles, and the cache holds the rows of sources in strips."""


class GdalRaster(ChunkedRaster):
    def __init__(self, path: Path, bands: tuple[int, ...] | None) -> None:
        self._path = path
        with ExitStack() as resources, gdal.reading(path):
            file = gdal.File(path, resources)
            described = file.open(sidecars=True)
            _check(described, path)
            # Direct reading of uncompressed pixels is over twice as fast, but in strips it overlooks a truncated file.
            self._dataset = file.open(sidecars=False, GTIFF_DIRECT_IO=described.block_shapes[0][1] < described.width)
            origin = Origin(path, described.width, described.height, bands, gdal.georeference_of(described, path))
            chunk, self._cache_bytes = _layout(self._dataset, file.longest_strip)
            super().__init__(origin, chunk)
            chosen = choose_bands(bands or _marked_bands(described), described.count, path)
            self._planes = {band: file.open(sidecars=False) for band in chosen if _in_scanline_planes(described)}
            colours, opacity = self._colours(described, chosen), self._opacity(described, chosen)
            self._renderer = Renderer(origin.width, origin.height, colours, opacity, described.nodata)
            self._resources = resources.pop_all()

    def decode(self, chunk: Window) -> Image:
        # GDAL's cache would otherwise grow to 5% of the machine's memory, with blocks that are never used again.
        with gdal.reading(self._path, GDAL_CACHEMAX=self._cache_bytes, **gdal.NO_SIDECARS):
            return self._renderer.render(chunk)

    def close(self) -> None:
        super().close()
        self._resources.close()

    def _colours(self, described: rasterio.DatasetReader, bands: tuple[int, ...]) -> Callable[[Window], np.ndarray]:
        if len({described.dtypes[band - 1] for band in bands}) > 1:
            raise InputError(f"the bands of {self._path} are of different types: {', '.join(described.dtypes)}")
        if len(set(bands)) == 1 and described.colorinterp[bands[0] - 1] == ColorInterp.palette:
            palette = _palette(described, bands[0])
            return lambda window: palette.take(self._read_band(bands[0], window), 0, mode="clip")
        bits = int(described.tags(bands[0], "IMAGE_STRUCTURE").get("NBITS", 8))
        if bits < 8:
            levels = np.linspace(0, 255, 2**bits).round().astype(np.uint8)
            return lambda window: levels.take(self._read_bands(bands, window), mode="clip")
        return partial(self._read_bands, bands)

    def _opacity(
        self, described: rasterio.DatasetReader, bands: tuple[int, ...]
    ) -> Callable[[Window], np.ndarray] | None:
        if ColorInterp.alpha in described.colorinterp:
            alpha = described.colorinterp.index(ColorInterp.alpha) + 1
            return None if alpha in bands else partial(self._read_band, alpha)
        with gdal.reading(self._path, **gdal.NO_SIDECARS):
            if self._dataset.mask_flag_enums[0] != [MaskFlags.per_dataset]:
                return None
        return lambda window: self._dataset.read_masks(1, window=_ranges(window))

    def _read_band(self, band: int, window: Window) -> np.ndarray:
        return self._dataset.read(band, window=_ranges(window))

    def _read_bands(self, bands: tuple[int, ...], window: Window) -> np.ndarray:
        if self._planes:
            return np.dstack([self._planes[band].read(band, window=_ranges(window)) for band in bands])
        values = np.empty((*window.shape, 3), self._dataset.dtypes[bands[0] - 1])
        self._dataset.read(bands, window=_ranges(window), out=values.transpose(2, 0, 1))
        return values


def _ranges(window: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    return (window.top, window.bottom), (window.left, window.right)


def _check(dataset: rasterio.DatasetReader, path: Path) -> None:
    if max(dataset.shape) > MAX_SIDE:
        raise InputError(f"{path} is {dataset.width} x {dataset.height} px; the limit is {MAX_SIDE:,} px a side")
    if not dataset.count or any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError(f"{path} holds {'complex numbers' if dataset.count else 'no bands'}, not a picture")
    height, width = dataset.block_shapes[0]
    check_whole_size(width, height, path, "is stored in very large blocks")
    if height * width * gdal.pixel_bytes(dataset) > MAX_BLOCK_BYTES:
        raise InputError(f"{path} is stored in blocks of more than {MAX_BLOCK_BYTES >> 30} GB, which is the limit")


def _layout(dataset: rasterio.DatasetReader, longest_strip: int) -> tuple[tuple[int, int], int]:
    """The (height, width) of a chunk of whole blocks, and the bytes of cache in which no block is decoded twice."""
    if dataset.driver == "VRT":
        height = min(VRT_CHUNK[0], VRT_CACHE_BYTES // 2 // max(longest_strip, 1) + 1)
        return (height, VRT_CHUNK[1]), VRT_CACHE_BYTES
    height, width = dataset.block_shapes[0]
    in_strips = width >= dataset.width
    width = min(width * max(CHUNK_PIXELS // (height * width), 1), dataset.width)
    height *= max(CHUNK_PIXELS // (height * width), 1)
    # A chunk's bands are read in turn; and the stretch reads several patches from the same strips.
    rows = max(height, PATCH if in_strips and dataset.dtypes[0] != "uint8" else 0)
    return (height, width), CACHE_BYTES + rows * width * gdal.pixel_bytes(dataset)


def _in_scanline_planes(dataset: rasterio.DatasetReader) -> bool:
    """Each band may then be one compressed stream, which starts again whenever its reader turns to another."""
    planar = dataset.driver == "GTiff" and dataset.count > 1 and dataset.interleaving == Interleaving.band
    return planar and dataset.block_shapes[0][0] == 1


def _marked_bands(dataset: rasterio.DatasetReader) -> tuple[int, ...] | None:
    """Those named red, green and blue. Names go first: GDAL marks any three bands of bytes as RGB by default."""
    names = [(text or "").strip().lower() for text in dataset.descriptions]
    for marks in (names, [colour.name for colour in dataset.colorinterp]):
        if {"red", "green", "blue"} <= set(marks):
            return tuple(marks.index(colour) + 1 for colour in ("red", "green", "blue"))
    return None


def _palette(dataset: rasterio.DatasetReader, band: int) -> Image:
    """(entries + 1, 3). Transparent entries are black, and so is the last, for values past the table's end."""
    colours = np.array([*dataset.colormap(band).values(), (0, 0, 0, 0)], np.uint8)
    return colours[:, :3] * (colours[:, 3:] > 0)
