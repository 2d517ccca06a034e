"""A rasterio dataset's bands, and what it says of them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader

from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError
from skysift.imagery import gdal, placement
from skysift.imagery.arrays import BandsRaster
from skysift.imagery.bands import Bands
from skysift.imagery.raster import MAX_SIDE, Raster, check_whole_size

MAX_BLOCK_BYTES = 4 << 30
_BYTES_A_PIXEL = 16
"""Under a limit on pixels, a block may take this much for each, as four bands of float32 do."""
_USERS_DATASETS = threading.Lock()
"""A dataset serves one thread at a time, and the same one may be given twice."""


def describe(
    dataset: DatasetReader,
    name: str,
    read: Callable[[Sequence[int], Window], np.ndarray],
    read_mask: Callable[[Window], np.ndarray] | None,
) -> Bands:
    structure = dataset.tags(1, "IMAGE_STRUCTURE")
    if dataset.driver == "GTiff":  # asked the same of a damaged JPEG 2000, GDAL can loop for ever
        structure |= dataset.tags(ns="IMAGE_STRUCTURE")
    roles = [role.name.lower() for role in dataset.colorinterp]
    try:
        palette = np.array(list(dataset.colormap(1).values()), np.uint8) if roles[0] == "palette" else None
    except ValueError as error:
        raise InputError(f"{name} is damaged: it has no colours for its palette") from error
    return Bands(
        name,
        dataset.width,
        dataset.height,
        [np.dtype(dtype) for dtype in dataset.dtypes],
        read,
        [text or "" for text in dataset.descriptions],
        roles,
        dataset.nodatavals,
        dataset.scales,
        dataset.offsets,
        palette,
        int(structure["NBITS"]) if structure.get("NBITS") in map(str, range(1, 33)) else None,
        structure.get("MINISWHITE") == "YES",
        read_mask,
    )


def check(dataset: DatasetReader, name: str, max_pixels: int | None = None) -> None:
    """Refuses what is no picture, or would take too much memory to decode."""
    if max(dataset.shape) > MAX_SIDE:
        raise InputError(f"{name} is {dataset.width} x {dataset.height} px; the limit is {MAX_SIDE:,} px a side")
    if not dataset.count or any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError(f"{name} holds {'complex numbers' if dataset.count else 'no bands'}, not a picture")
    height, width = dataset.block_shapes[0]
    check_whole_size(width, height, name, "is stored in very large blocks")
    limit = MAX_BLOCK_BYTES if max_pixels is None else min(MAX_BLOCK_BYTES, max(max_pixels, 1 << 20) * _BYTES_A_PIXEL)
    if height * width * gdal.pixel_bytes(dataset) > limit:
        raise InputError(f"{name} is stored in blocks of more than {limit >> 20:,} MB, which is the limit")


def has_mask(dataset: DatasetReader) -> bool:
    return dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]


def read_bands(dataset: DatasetReader, bands: Sequence[int], window: Window) -> np.ndarray:
    """(H, W, bands), which GDAL interleaves as it decodes."""
    values = np.empty((*window.shape, len(bands)), dataset.dtypes[bands[0] - 1])
    dataset.read(list(bands), window=_ranges(window), out=values.transpose(2, 0, 1))
    return values


def read_mask(dataset: DatasetReader, window: Window) -> np.ndarray:
    return dataset.read_masks(1, window=_ranges(window))


def open_dataset(dataset: DatasetReader, bands: tuple[int, ...] | None) -> Raster:
    """A dataset that the user opened, such as a `WarpedVRT`. It is read under their own options, and left open."""
    name = "the rasterio dataset"

    def locked(function: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        try:
            with _USERS_DATASETS:
                return function(dataset, *arguments)
        except OSError as error:
            raise InputError(f"{name} cannot be read: {error.__cause__ or error}") from error

    if dataset.closed:
        raise InputError(f"{name} is closed")
    with _USERS_DATASETS:
        check(dataset, name)
        mask = partial(locked, read_mask) if has_mask(dataset) else None
        described = describe(dataset, name, partial(locked, read_bands), mask)
        georeference, notes = placement.georeference_of(dataset, name, None)
    return BandsRaster(described, Origin(dataset, dataset.width, dataset.height, bands, georeference, notes=notes))


def _ranges(window: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    return (window.top, window.bottom), (window.left, window.right)
