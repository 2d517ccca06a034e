"""Images that are already in memory: NumPy arrays, PIL images and xarray's labelled arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skysift.core.georeference import AffineGeoreference, Georeference
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError
from skysift.imagery.bands import Bands, Colours
from skysift.imagery.chunks import CHUNK_PIXELS, SMALL_CHUNK, ChunkedRaster
from skysift.imagery.raster import Raster

MAX_UNNAMED_BANDS = 4
_X_NAMES, _Y_NAMES = ("x", "lon", "longitude"), ("y", "lat", "latitude")


class ArrayRaster(Raster):
    """H x W x 3 bytes. Its windows are views, not copies."""

    def __init__(self, pixels: np.ndarray, origin: Origin) -> None:
        self.origin, self._pixels = origin, pixels

    def read(self, window: Window) -> np.ndarray:
        return self._pixels[window.slices]


class BandsRaster(ChunkedRaster):
    """Any bands that can be read a window at a time."""

    def __init__(self, bands: Bands, origin: Origin) -> None:
        super().__init__(origin, (max(CHUNK_PIXELS // origin.width, 1), origin.width), SMALL_CHUNK)
        self._colours = Colours(bands, origin.bands)
        self.dtype = self._colours.dtype

    def decode(self, chunk: Window) -> np.ndarray:
        return self._colours.read(chunk)


def open_array(array: np.ndarray, bands: tuple[int, ...] | None) -> Raster:
    """H x W, H x W x bands or bands x H x W. The last of two or four bands is alpha, if it looks like it."""
    values = np.asarray(array[..., None] if array.ndim == 2 else array)
    bands_first = values.ndim == 3 and values.shape[2] > max(MAX_UNNAMED_BANDS, values.shape[0])
    values = np.moveaxis(values, 0, 2) if bands_first else values
    is_image = values.dtype.kind in "iuf" and values.ndim == 3 and values.size
    if not is_image or (values.shape[2] > MAX_UNNAMED_BANDS and not bands):
        raise InputError(
            "an image array must be numbers of shape H x W, H x W x bands or bands x H x W, with at most "
            f"{MAX_UNNAMED_BANDS} bands unless three are named; not {array.dtype} of shape {array.shape}"
        )
    height, width, count = values.shape
    origin, dtype = Origin(array, width, height, bands), values.dtype.newbyteorder("=")
    is_masked = np.ma.is_masked(array)
    if dtype == np.uint8 and count == 3 and bands in (None, (1, 2, 3)) and not bands_first and not is_masked:
        return ArrayRaster(values, origin)

    def read(chosen: Sequence[int], window: Window) -> np.ndarray:
        return np.stack([values[window.slices][..., band - 1] for band in chosen], 2, dtype=dtype)

    roles = [""] * (count - 1) + ["alpha" if count in (2, 4) else ""]
    described = Bands("the image", width, height, [dtype] * count, read, roles=roles)
    if is_masked:  # as rasterio reads with masked=True
        mask = np.ma.getmaskarray(array)
        hidden = mask if mask.ndim == 2 else np.asarray(mask.all(0 if bands_first else 2))
        if dtype == np.uint8 and (values[hidden] == array.fill_value).all():  # type: ignore[attr-defined]
            described = replace(described, nodata=[float(array.fill_value)] * count)  # type: ignore[attr-defined]
        else:
            described = replace(described, read_mask=lambda window: ~hidden[window.slices])
    return BandsRaster(described, origin)


def open_pil(image: Any, bands: tuple[int, ...] | None) -> Raster:
    """A PIL image's pixels as they are stored, whatever its EXIF says."""
    is_plain = image.mode in ("L", "LA", "RGB", "RGBA", "F") or image.mode.startswith("I")
    try:
        pixels = np.asarray(image if is_plain else image.convert("RGBA"))
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"the PIL image is damaged or closed: {error}") from error
    return open_array(pixels, bands)


def open_xarray(source: Any, bands: tuple[int, ...] | None) -> Raster:
    """A DataArray, or a Dataset with a variable for each band. One that loads lazily is read a window at a time."""
    array = _stacked(source) if hasattr(source, "data_vars") else source
    x, y = (next((name for name in names if name in array.dims), None) for names in (_X_NAMES, _Y_NAMES))
    if x is None or y is None:
        return open_array(array.to_numpy(), bands)
    array = array.squeeze([name for name in array.dims if name not in (x, y) and array.sizes[name] == 1])
    others = [name for name in array.dims if name not in (x, y)]
    if len(others) > 1 or array.dtype.kind not in "iuf" or not array.size:
        raise InputError(f"an xarray image must be numbers by band, y and x, not {array.dtype} by {dict(array.sizes)}")
    count = array.sizes[others[0]] if others else 1

    def read(chosen: Sequence[int], window: Window) -> np.ndarray:
        part = array.isel({y: window.slices[0], x: window.slices[1]})
        planes = [part.isel({others[0]: band - 1}) if others else part for band in chosen]
        return np.stack([plane.transpose(y, x).to_numpy() for plane in planes], 2)

    def by_band(name: str, default: Any = None) -> list[Any]:
        value = array.attrs.get(name, default)
        return list(value) if np.ndim(value) and len(value) == count else [None if np.ndim(value) else value] * count

    labels = array[others[0]].to_numpy().tolist() if others else [""]
    described = Bands(
        "the image",
        array.sizes[x],
        array.sizes[y],
        [array.dtype] * count,
        read,
        [
            str(label if isinstance(label, str) else name)
            for label, name in zip(labels, by_band("long_name"), strict=True)
        ],
        [""] * (count - 1) + ["alpha" if count in (2, 4) else ""],
        by_band("_FillValue", array.attrs.get("nodata")),
        by_band("scales", array.attrs.get("scale_factor")),
        by_band("offsets", array.attrs.get("add_offset")),
    )
    return BandsRaster(described, Origin(source, described.width, described.height, bands, _placed(array, x, y)))


def affine_georeference(transform: Sequence[float], crs: Any) -> Georeference:
    """From an `affine.Affine`, or its first six numbers, and anything that `pyproj.CRS` reads.

    Raises:
        InputError: either is not what it should be.
    """
    import pyproj

    try:
        a, b, c, d, e, f = map(float, tuple(transform)[:6])
        wkt = pyproj.CRS.from_user_input(crs).to_wkt()
    except (TypeError, ValueError, pyproj.exceptions.CRSError) as error:
        raise InputError(f"a georeference needs an affine transform and a coordinate system: {error}") from error
    if not np.isfinite([a, b, c, d, e, f]).all() or a * e == b * d:
        raise InputError(f"the transform {(a, b, c, d, e, f)} gives pixels no area; its order is a, b, c, d, e, f")
    if c == e == 0 and b > 0 > f:
        raise InputError(f"the transform {(a, b, c, d, e, f)} is in GDAL's order: give Affine.from_gdal(*transform)")
    return AffineGeoreference(wkt, (a, b, c, d, e, f))


def _stacked(dataset: Any) -> Any:
    planes = [name for name, variable in dataset.data_vars.items() if variable.ndim >= 2]
    if not planes:
        raise InputError("the xarray Dataset holds no image")
    dataset = dataset.set_coords([name for name, variable in dataset.data_vars.items() if not variable.ndim])
    first = dataset[planes[0]]
    return first if len(planes) == 1 else dataset[planes].to_array().assign_attrs(first.attrs)


def _placed(array: Any, x: str, y: str) -> Georeference | None:
    """By the CF conventions, which rioxarray follows. The coordinates go first, since they follow any slicing."""
    named = (coordinate.attrs.get("crs_wkt") for coordinate in array.coords.values())
    if not (crs := next(filter(None, named), array.attrs.get("crs"))):
        return None
    if all(name in array.coords and array.sizes[name] > 1 for name in (x, y)):
        xs, ys = (array[name].to_numpy().astype(np.float64) for name in (x, y))  # of the pixels' centres
        width, height = (xs[-1] - xs[0]) / (len(xs) - 1), (ys[-1] - ys[0]) / (len(ys) - 1)
        return affine_georeference((width, 0, xs[0] - width / 2, 0, height, ys[0] - height / 2), crs)
    if "xc" in array.coords and "yc" in array.coords and min(array["xc"].shape) > 1:  # a rotated raster
        corners = [array[name].transpose(y, x).to_numpy()[:2, :2] for name in ("xc", "yc")]
        steps = [(centres[0, 1] - centres[0, 0], centres[1, 0] - centres[0, 0], centres[0, 0]) for centres in corners]
        return affine_georeference([n for a, b, first in steps for n in (a, b, first - (a + b) / 2)], crs)
    return None
