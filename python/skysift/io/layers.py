"""A table of shapes and their attributes: what each map format holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from skysift.core.georeference import WGS84, reproject
from skysift.errors import BackendError, OutputError

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

Columns = dict[str, np.ndarray]
DEGREE_DECIMALS = 9  # 0.1 mm


@dataclass(frozen=True, eq=False)
class Layer:
    """N features."""

    shapes: np.ndarray
    """(N,) shapely geometries, or (N, 5, 2) closed rings, which need no shapely. None or NaN is no shape."""
    columns: Columns
    """(N,) for each attribute. NaN is an empty cell."""
    crs: str | None = None
    """As WKT or a code. None for pixels."""
    name: str = "detections"

    def geometries(self) -> np.ndarray:
        """(N,) shapely geometries. In degrees, a polygon across the antimeridian is cut in two."""
        import shapely

        if self.shapes.ndim == 1:
            return self.shapes
        polygons = np.full(len(self.shapes), None, object)
        placed = np.isfinite(self.shapes).all((1, 2))
        polygons[placed] = shapely.polygons(self.shapes[placed])
        for row in self.across_antimeridian():
            whole = shapely.polygons(_eastward(self.shapes[row]))
            west, east = whole & shapely.box(0, -90, 180, 90), whole & shapely.box(180, -90, 360, 90)
            halves = west, shapely.transform(east, lambda points: points - (360, 0))
            polygons[row] = shapely.multipolygons([shapely.geometry.polygon.orient(h) for h in halves if h.area])
        return polygons

    def across_antimeridian(self) -> np.ndarray:
        """The rows whose rings would be drawn right round the world."""
        if self.crs != WGS84 or self.shapes.ndim == 1:
            return np.empty(0, int)
        return np.flatnonzero(np.ptp(self.shapes[..., 0], axis=1) > 180)

    def in_degrees(self) -> Layer:
        """The same features on WGS 84. Pixels stay as they are.

        Raises:
            OutputError: The coordinate system is not on Earth.
        """
        if self.crs in (None, WGS84):
            return self
        import shapely

        def project(points: np.ndarray) -> np.ndarray:
            degrees = reproject(points, str(self.crs), WGS84)
            if np.isnan(degrees).any():
                raise OutputError("this format needs longitude and latitude, and the map is not on Earth: use gpkg")
            return degrees.round(DEGREE_DECIMALS)

        return Layer(shapely.transform(self.geometries(), project), self.columns, WGS84, self.name)

    def to_geopandas(self) -> GeoDataFrame:
        try:
            import geopandas
        except ModuleNotFoundError as error:
            raise BackendError("to_geopandas needs geopandas: pip install geopandas") from error
        return geopandas.GeoDataFrame(self.columns, geometry=self.geometries(), crs=self.crs)


def cells(column: np.ndarray) -> list[object]:
    """A column as Python values, with None for NaN."""
    return (np.where(np.isfinite(column), column, None) if column.dtype.kind == "f" else column).tolist()  # type: ignore[call-overload]


def _eastward(degrees: np.ndarray) -> np.ndarray:
    """With longitudes from 0 to 360."""
    return degrees + (degrees[:, :1] < 0) * (360, 0)
