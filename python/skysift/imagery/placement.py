"""Where a raster lies: by its geotransform, its ground control points (GCPs) or its rational polynomials (RPCs)."""

from __future__ import annotations

import tempfile
from abc import abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.errors import CRSError
from rasterio.io import DatasetReader
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer

from skysift.core.boxes import Floats
from skysift.core.georeference import AffineGeoreference, Georeference
from skysift.errors import InputError
from skysift.imagery.gdal import File

_RPC_TOLERANCE = 1e-4  # px; GDAL's own 0.1 would blur the size of one pixel


class _GdalGeoreference(Georeference):
    @abstractmethod
    def _transformer(self) -> Any:
        """GDAL's, which cannot be pickled or shared between threads, and so is not kept."""

    @property
    def _height(self) -> float:
        return 0

    def to_map(self, pixels: Floats) -> Floats:
        return self._convert(pixels, lambda gdal, x, y, z: gdal.xy(y, x, z, offset="ul"))

    def to_pixels(self, points: Floats) -> Floats:
        return self._convert(points, lambda gdal, x, y, z: gdal.rowcol(x, y, z, op=float)[::-1])

    def _convert(self, points: Floats, convert: Any) -> Floats:
        def run() -> Any:
            with self._transformer() as transformer:
                return convert(transformer, *points[known].T, np.full(known.sum(), self._height))

        points = np.array(points, np.float64)
        if (known := np.isfinite(points).all(-1)).any():
            points[known] = np.column_stack(File("the georeference", "", ()).call(run))
        points[~np.isfinite(points).all(-1)] = np.nan
        return points


@dataclass(frozen=True)
class GcpGeoreference(_GdalGeoreference):
    """The polynomial that GDAL fits to control points: of the first order, or of the second from six points on."""

    crs: str
    points: tuple[tuple[float, float, float, float], ...]
    """Each is a pixel's x and y, and then the map's."""

    def _transformer(self) -> Any:
        return GCPTransformer([GroundControlPoint(row, column, x, y) for column, row, x, y in self.points])


@dataclass(frozen=True, eq=False)
class RpcGeoreference(_GdalGeoreference):
    """A satellite's camera model, over level ground at the scene's mean height, which the model states."""

    crs: str
    rpc: RPC

    @property
    def _height(self) -> float:
        return float(self.rpc.height_off)

    def _transformer(self) -> Any:
        return RPCTransformer(self.rpc, RPC_PIXEL_ERROR_THRESHOLD=_RPC_TOLERANCE, RPC_MAX_ITERATIONS=50)


def georeference_of(
    dataset: DatasetReader, name: str, path: Path | None
) -> tuple[Georeference | None, tuple[str, ...]]:
    """The dataset's georeference, and a line for the user if one that it has cannot be used.

    Raises:
        InputError: its .prj file holds no coordinate system.
    """
    has_transform = not (dataset.transform.is_identity or dataset.transform.is_degenerate)
    gcps, gcp_crs = dataset.gcps
    crs = dataset.crs if has_transform else gcp_crs
    if not crs and path and (has_transform or gcps):
        crs = _projection_beside(path)
    if has_transform and crs:
        return AffineGeoreference(crs.to_wkt(), tuple(dataset.transform)[:6]), ()
    candidates: list[Georeference] = []
    if gcps and crs:
        xs = np.array([gcp.x for gcp in gcps])
        if crs.is_geographic and np.ptp(xs) > 180:  # across the antimeridian
            xs %= 360
        points = tuple((gcp.col, gcp.row, x, gcp.y) for gcp, x in zip(gcps, xs.tolist(), strict=True))
        candidates.append(GcpGeoreference(crs.to_wkt(), points))
    has_rpcs = bool(dataset.tags(ns="RPC"))
    try:
        if has_rpcs:  # they go first, since GCPs beside them are usually just the corners
            candidates.insert(0, RpcGeoreference(CRS.from_epsg(4326).to_wkt(), dataset.rpcs))
    except (KeyError, ValueError):
        pass
    for georeference in candidates:
        if _works(georeference, dataset.width, dataset.height):
            return georeference, ()
    if candidates or has_rpcs:
        return None, (f"the control points or RPCs of {name} are too few or damaged, so they are not used",)
    if has_transform or gcps:
        return None, (f"{name} has map coordinates but names no coordinate system: add a .prj file beside it",)
    return None, ()


def read_georeference(path: Path) -> tuple[Georeference | None, tuple[str, ...]]:
    """As `georeference_of`, for a file whose pixels are not wanted."""
    with ExitStack() as resources:
        file = File.at(path, resources)
        dataset = file.open(sidecars=True)
        resources.callback(dataset.close)
        return file.call(georeference_of, dataset, file.name, path)


def _works(georeference: Georeference, width: int, height: int) -> bool:
    try:
        corners = georeference.to_map(np.array([[0, 0], [width, 0], [0, height]], np.float64))
    except (InputError, ValueError):
        return False
    return bool(np.isfinite(corners).all() and np.linalg.det(corners[1:] - corners[0]))


def _projection_beside(path: Path) -> CRS | None:
    """A world file names no coordinate system. It often comes with a .prj file, which GDAL does not read for it."""
    for prj in filter(Path.is_file, map(path.with_suffix, (".prj", ".PRJ"))):
        try:
            text = prj.read_text("utf-8-sig", "replace").strip()
            crs = CRS.from_wkt(text) if "[" in text else _from_arcinfo(text)
        except (CRSError, OSError):
            crs = None
        if not crs:
            raise InputError(f"{prj} does not hold a coordinate system, as WKT or in ArcInfo's form")
        return crs
    return None


def _from_arcinfo(text: str) -> CRS | None:
    """GDAL reads this older form only beside one of ArcInfo's own grids, so it is given a grid of one cell."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "grid.prj").write_text(text, "utf-8")
        (grid := Path(folder, "grid.asc")).write_text("ncols 1\nnrows 1\nxllcorner 1\nyllcorner 1\ncellsize 1\n0\n")
        with File(str(grid), str(grid), ("AAIGrid",), grid).open(sidecars=True) as dataset:
            return dataset.crs
