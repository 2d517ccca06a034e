"""Finding and opening images, whatever their format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from skysift.core.boxes import Image
from skysift.core.origin import Origin
from skysift.errors import InputError
from skysift.imagery import signatures
from skysift.imagery.exif import upright
from skysift.imagery.headers import jpeg_frame
from skysift.imagery.pixels import open_array
from skysift.imagery.raster import Raster

ImageLike = str | os.PathLike[str] | np.ndarray
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".jp2", ".j2k", ".vrt", ".bmp", ".webp"})


def list_images(folder: Path) -> list[Path]:
    """The images directly in `folder`, sorted. Hidden files, such as macOS's `._*`, are not images."""
    paths = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in paths if not path.name.startswith(".") and not path.is_dir())


def open_raster(image: ImageLike, bands: Sequence[int] | None = None) -> Raster:
    """The image at its own resolution. Opening a file reads only its header."""
    chosen = None if bands is None else tuple(bands)
    if isinstance(image, np.ndarray):
        return open_array(image, chosen)
    if not isinstance(image, str | os.PathLike):
        raise InputError(f"an image must be a path or a NumPy array, not {type(image).__name__}")
    path = Path(image)
    driver = signatures.identify(path)
    return upright((_open_jpeg if driver == "JPEG" else _open_with_gdal)(path, chosen), path, driver)


def read_image(image: ImageLike, bands: Sequence[int] | None = None) -> Image:
    """The whole image as H x W x 3 RGB."""
    with closing(open_raster(image, bands)) as raster:
        return raster.rows(0, raster.origin.height)


def _open_with_gdal(path: Path, bands: tuple[int, ...] | None) -> Raster:
    from skysift.imagery.gdal_raster import GdalRaster  # GDAL is slow to load

    return GdalRaster(path, bands)


def _open_jpeg(path: Path, bands: tuple[int, ...] | None) -> Raster:
    from skysift.imagery import jpeg

    width, height, progressive = jpeg_frame(path)
    if width * height > jpeg.STREAMED_PIXELS and not progressive:
        return _open_with_gdal(path, bands)
    georeference = None
    if signatures.may_have_georeference(path):
        from skysift.imagery.gdal import read_georeference

        georeference = read_georeference(path)
    return jpeg.JpegRaster(path, Origin(path, width, height, bands, georeference))
