"""Opening files with GDAL, and the georeference of any image."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rasterio.warp
from rasterio._err import CPLE_BaseError  # what GDAL's own errors raise; rasterio has no public name for it
from rasterio.crs import CRS
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError

from skysift.core.boxes import Floats
from skysift.core.georeference import AffineGeoreference, Georeference
from skysift.core.quiet import ignoring
from skysift.errors import InputError
from skysift.imagery import signatures
from skysift.imagery.vrt import local_copy

_OPTIONS = {
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # that path does not report a truncated file
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # nor does libjpeg, otherwise
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
}
NO_SIDECARS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": False}
"""GDAL opens a mask or overview that lies beside an image with any driver, even one that uses the network."""


@contextmanager
def reading(path: Path, **options: object) -> Iterator[None]:
    try:
        with rasterio.Env(**_OPTIONS, **options):
            yield
    except (RasterioError, CPLE_BaseError, CRSError) as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"{path} is damaged or is not an image: {cause}") from error


class File:
    """A file that GDAL may open, any number of times, until `resources` is closed."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self.path, self._resources = path, resources
        self.longest_strip = 0
        """For a VRT, the most bytes in a row of any source that is stored in strips."""
        self._driver = signatures.identify(path)
        if self._driver == "VRT":
            self._name = local_copy(path, resources, self._name_of_source)
        else:
            self._name = _in_utf8(path.absolute(), resources)

    def open(self, sidecars: bool, **options: object) -> rasterio.DatasetReader:
        """Sidecars hold georeferences and band metadata. Pixels are read only from a dataset without them."""
        options |= {} if sidecars and self._driver != "VRT" else NO_SIDECARS
        with reading(self.path, **options), ignoring(NotGeoreferencedWarning):
            dataset = rasterio.DatasetReader(self._name, driver=[self._driver])
        self._resources.callback(dataset.close)
        return dataset

    def _name_of_source(self, path: Path) -> str:
        source = File(path, self._resources)
        with source.open(sidecars=False) as dataset:
            if dataset.tags(ns="OVERVIEWS"):  # which a VRT that shrinks it would open, with any driver
                raise InputError(f"{path} names another file for its overviews, so {self.path} cannot use it")
            if dataset.count and dataset.block_shapes[0][1] >= dataset.width:
                self.longest_strip = max(self.longest_strip, dataset.width * pixel_bytes(dataset))
        return source._name


def pixel_bytes(dataset: rasterio.DatasetReader) -> int:
    return sum(8 if "complex" in dtype else np.dtype(dtype).itemsize for dtype in dataset.dtypes)


def _in_utf8(path: Path, resources: ExitStack) -> str:
    """rasterio takes only UTF-8. Any other name is opened through links to the file and its sidecars."""
    if os.fsencode(path) == str(path).encode(errors="replace"):
        return str(path)
    folder = resources.enter_context(tempfile.TemporaryDirectory())
    for sibling in path.parent.iterdir():
        if sibling.name.startswith(f"{path.stem}.") or sibling == path:
            Path(folder, "image" + sibling.name.removeprefix(path.stem)).symlink_to(sibling)
    return str(Path(folder, "image" + path.suffix))


def georeference_of(dataset: rasterio.DatasetReader, path: Path) -> Georeference | None:
    if dataset.transform.is_identity or dataset.transform.is_degenerate:
        return None
    crs = dataset.crs or _projection_beside(path)
    if not crs or not (crs.is_geographic or crs.is_projected):
        return None
    return AffineGeoreference(crs.to_wkt(), tuple(dataset.transform)[:6])


def _projection_beside(path: Path) -> CRS | None:
    """A world file names no coordinate system. It often comes with a .prj file, which GDAL does not read."""
    for file in filter(Path.is_file, map(path.with_suffix, signatures.PROJECTION_SUFFIXES)):
        try:
            return CRS.from_wkt(file.read_text("utf-8-sig", "replace").strip())
        except (CRSError, OSError) as error:
            raise InputError(f"{file} does not hold a coordinate system as WKT") from error
    return None


def read_georeference(path: Path) -> Georeference | None:
    with ExitStack() as resources, reading(path):
        return georeference_of(File(path, resources).open(sidecars=True), path)


def to_longitude_latitude(points: Floats, georeference: Georeference) -> Floats:
    """(..., 2) pixels to degrees on WGS 84."""
    x, y = georeference.to_map(points).reshape(-1, 2).T
    return np.column_stack(rasterio.warp.transform(georeference.crs, "EPSG:4326", x, y)).reshape(points.shape)


def ground_sides(georeference: Georeference, x: float, y: float) -> tuple[float, float] | None:
    """The width and height in true metres of the pixel at (x, y), or None if that is nowhere on Earth."""
    east, north = georeference.to_map(np.array([[x, y], [x + 1, y], [x, y + 1]])).T
    try:
        with rasterio.Env():  # else GDAL prints its errors too
            points = np.transpose(rasterio.warp.transform(georeference.crs, "EPSG:4978", east, north, [0] * 3))
    except (CRSError, CPLE_BaseError):
        return None
    if not np.isfinite(points).all():
        return None
    width, height = np.linalg.norm(points[1:] - points[0], axis=1).tolist()  # EPSG:4978 is x, y, z in metres
    return (width, height) if width and height else None
