"""Opening each kind of source as a raster. GDAL is slow to load, so it is imported only for the kinds that need it."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skysift.core.origin import Origin
from skysift.errors import InputError
from skysift.imagery import arrays, signatures
from skysift.imagery.exif import Header, header_of, read_header
from skysift.imagery.images import is_url
from skysift.imagery.jpeg import JpegRaster
from skysift.imagery.raster import MAX_WHOLE_PIXELS, Raster
from skysift.imagery.sidecars import sidecars

STREAMED_JPEG_PIXELS = 128 << 20
"""A larger JPEG is streamed by GDAL, if it can be."""
_PHOTO_DRIVERS = ("JPEG", "WEBP")
"""All of such a file is needed for any of its pixels, and its tags are read from its bytes."""


class Opened(NamedTuple):
    raster: Raster
    """As it is stored: not yet upright, nor stretched."""
    name: str = "the image"
    header: Header = Header()


def open_source(source: Any, bands: tuple[int, ...] | None, max_pixels: int | None = None) -> Opened:
    """Reads only the header of a file. Raises what `open_scene` does."""
    if isinstance(source, np.ndarray):
        return Opened(arrays.open_array(source, bands))
    if is_url(source):
        return _open_url(source, bands, max_pixels)
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(os.fsdecode(source)), bands, max_pixels)
    if isinstance(source, bytes | bytearray | memoryview):
        return _open_bytes(bytes(source), "the image", bands, max_pixels)
    if _is_instance(source, "PIL.Image", "Image"):
        return _from(source, Opened(arrays.open_pil(source, bands), header=header_of(source.info)))
    if _is_instance(source, "xarray", "DataArray") or _is_instance(source, "xarray", "Dataset"):
        return Opened(arrays.open_xarray(source, bands))
    if hasattr(source, "read_masks"):  # rasterio's kinds of dataset have no public class in common
        return _open_dataset(source, bands)
    if hasattr(source, "read"):
        return _open_bytes(_content_of(source), "the image", bands, max_pixels)
    raise InputError(
        "an image must be a path, URL, array, bytes, binary file, PIL image, rasterio dataset or xarray, "
        f"not {type(source).__name__}"
    )


def _open_path(path: Path, bands: tuple[int, ...] | None, max_pixels: int | None) -> Opened:
    driver, name = signatures.identify(path), str(path)
    with path.open("rb") as file:
        header = read_header(file, driver)
    beside = sidecars(path) if header.size else []
    if header.size is None or any(file.suffix.lower() == ".msk" for file in beside):
        return Opened(_open_with_gdal(path, name, bands, max_pixels), name, header)
    origin = Origin(path, *header.size, bands)
    if beside:
        from skysift.imagery.placement import read_georeference

        georeference, notes = read_georeference(path)
        origin = replace(origin, georeference=georeference, notes=notes)
    return Opened(_open_jpeg(path.read_bytes, name, origin, header), name, header)


def _open_bytes(content: bytes, name: str, bands: tuple[int, ...] | None, max_pixels: int | None) -> Opened:
    driver = signatures.identify_bytes(content, name)
    if driver not in signatures.SELF_CONTAINED:
        raise InputError(f"{name} is in the {driver} format, which can name other files, and is read only from a path")
    header = read_header(io.BytesIO(content), driver)
    if header.size is None:
        return Opened(_open_with_gdal(content, name, bands, max_pixels), name, header)
    return Opened(_open_jpeg(lambda: content, name, Origin(content, *header.size, bands), header), name, header)


def _open_jpeg(read_content: Callable[[], bytes], name: str, origin: Origin, header: Header) -> Raster:
    """Whole, or else streamed. GDAL cannot tell an untidy JPEG from a damaged one, so one it refuses is read whole."""
    whole, pixels = partial(JpegRaster, read_content, name, origin, header.is_progressive), origin.width * origin.height
    if pixels <= STREAMED_JPEG_PIXELS or header.is_progressive:
        return whole()
    if pixels > MAX_WHOLE_PIXELS:
        return _open_with_gdal(origin.image, name, origin.bands)
    try:
        return _open_with_gdal(origin.image, name, origin.bands, fallback=whole())
    except InputError:
        return whole()


def _open_with_gdal(
    image: Path | bytes,
    name: str,
    bands: tuple[int, ...] | None,
    max_pixels: int | None = None,
    fallback: Raster | None = None,
) -> Raster:
    from skysift.imagery.gdal import File
    from skysift.imagery.gdal_raster import GdalRaster

    with ExitStack() as resources:
        file = File.at(image, resources) if isinstance(image, Path) else File.holding(image, name, resources)
        raster = GdalRaster(file, image, bands, max_pixels, fallback)
        raster.resources.push(resources.pop_all())
    return raster


def _open_url(url: str, bands: tuple[int, ...] | None, max_pixels: int | None) -> Opened:
    from skysift.imagery import remote
    from skysift.imagery.gdal_raster import GdalRaster

    file = remote.file_at(url)
    with ExitStack() as resources:
        dataset = file.open()  # while it is open, GDAL keeps the header that it fetched
        resources.callback(file.call, dataset.close)
        if dataset.driver in _PHOTO_DRIVERS:
            return _from(url, _open_bytes(remote.download(file), file.name, bands, max_pixels))
        raster = GdalRaster(file, url, bands, max_pixels)
        raster.resources.push(resources.pop_all())
    return Opened(raster, file.name)


def _open_dataset(dataset: Any, bands: tuple[int, ...] | None) -> Opened:
    from rasterio.io import DatasetReader

    from skysift.imagery.gdal_bands import open_dataset

    is_plain = type(dataset) is DatasetReader and dataset.driver in signatures.SELF_CONTAINED
    if is_plain and not getattr(dataset, "options", None) and os.path.isfile(dataset.name):  # noqa: PTH113
        return _open_path(Path(dataset.name), bands, None)  # faster, and it can be drawn after the dataset is closed
    return Opened(open_dataset(dataset, bands))


def _content_of(file: Any) -> bytes:
    try:
        if getattr(file, "seekable", bool)():
            file.seek(0)
        content = file.read()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the image's file, which must be open in binary mode: {error}") from error
    if not isinstance(content, bytes):
        raise InputError("the image's file must be open in binary mode")
    return content


def _from(source: Any, opened: Opened) -> Opened:
    opened.raster.origin = replace(opened.raster.origin, image=source)
    return opened


def _is_instance(source: Any, module: str, name: str) -> bool:
    """Without importing a library that the user has not."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name, ()))
