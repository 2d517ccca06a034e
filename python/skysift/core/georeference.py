"""Where an image's pixels lie on the map.

Points are float64 arrays of shape (..., 2), with NaN where there is no answer, as for a pixel of sky. Pixels count from
the top-left corner of the top-left pixel. Map coordinates are x then y, so longitude comes before latitude.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from skysift.core.boxes import Floats

if TYPE_CHECKING:
    from pyproj import Transformer

WGS84 = "EPSG:4326"


class Georeference(ABC):
    """Converts between pixels and the map. The conversion may be curved, so convert corners, not sides or angles."""

    crs: str
    """The map's coordinate system, as WKT."""

    @abstractmethod
    def to_map(self, pixels: Floats) -> Floats:
        """Pixels to coordinates in `crs`."""

    @abstractmethod
    def to_pixels(self, points: Floats) -> Floats:
        """Coordinates in `crs` to pixels, which may lie outside the image."""

    @property
    def on_earth(self) -> bool:
        """Whether `crs` has a longitude and latitude. A site's own grid has a scale, but no place."""
        return _transformer(self.crs, WGS84) is not None

    def to_degrees(self, pixels: Floats) -> Floats:
        """Pixels to longitude, from -180 to 180, and latitude on WGS 84."""
        degrees = reproject(self.to_map(pixels), self.crs, WGS84)
        degrees[np.abs(degrees[..., 1]) > 90] = np.nan
        degrees[..., 0] -= 360 * np.round(degrees[..., 0] / 360)
        return degrees

    def from_degrees(self, degrees: Floats) -> Floats:
        """Longitude and latitude on WGS 84 to pixels."""
        return self.to_pixels(reproject(degrees, WGS84, self.crs))

    def pixel_sides(self, x: float, y: float) -> tuple[float, float] | None:
        """The width and height in true metres of the pixel at (x, y), or None if it is not on the ground."""
        import pyproj

        corners = np.array([[x, y], [x + 1, y], [x, y + 1]], np.float64)
        if self.on_earth:
            longitudes, latitudes = self.to_degrees(corners).T
            geod = pyproj.Geod(ellps="WGS84")
            sides = [geod.inv(longitudes[0], latitudes[0], longitudes[end], latitudes[end])[2] for end in (1, 2)]
        elif not self.crs or (crs := pyproj.CRS(self.crs)).is_geographic or not crs.axis_info:
            return None
        else:
            points = self.to_map(corners) * crs.axis_info[0].unit_conversion_factor
            sides = np.linalg.norm(points[1:] - points[0], axis=1).tolist()
        return (sides[0], sides[1]) if all(0 < side < np.inf for side in sides) else None


@dataclass(frozen=True)
class AffineGeoreference(Georeference):
    """A raster's ordinary geotransform."""

    crs: str
    transform: tuple[float, ...]
    """a, b, c, d, e, f: pixel (x, y) is at (a x + b y + c, d x + e y + f)."""

    def to_map(self, pixels: Floats) -> Floats:
        matrix = np.array(self.transform, np.float64).reshape(2, 3)
        with np.errstate(over="ignore", invalid="ignore"):  # a damaged transform is nowhere
            return pixels @ matrix[:, :2].T + matrix[:, 2]

    def to_pixels(self, points: Floats) -> Floats:
        matrix = np.array(self.transform, np.float64).reshape(2, 3)
        offsets = np.asarray(points, np.float64) - matrix[:, 2]
        if _is_in_degrees(self.crs):  # a raster may count from 0 to 360, or run on past 180
            east = np.sign(matrix[0, 0] + matrix[0, 1])
            offsets[..., 0] = east * ((east * offsets[..., 0] + _DEGREES_OUTSIDE) % 360 - _DEGREES_OUTSIDE)
        return offsets @ np.linalg.inv(matrix[:, :2]).T


_DEGREES_OUTSIDE = 90
"""A longitude this near to a raster's first column stays beside it, and is not carried round the Earth."""


def reproject(points: Floats, source: str, target: str) -> Floats:
    """Points in one coordinate system to a new array of them in another, NaN where that is impossible.

    Args:
        points: (..., 2) x and y.
        source, target: anything that `pyproj.CRS` reads.
    """
    points = np.array(points, np.float64)
    if source == target:
        return points
    if (transformer := _transformer(source, target)) is None:
        return np.full_like(points, np.nan)
    x, y = points.reshape(-1, 2).T.tolist() if points.size == 2 else points.reshape(-1, 2).T  # pyproj warns of one
    moved = np.column_stack(transformer.transform(x, y)).reshape(points.shape)
    moved[~np.isfinite(moved).all(-1)] = np.nan
    return moved


@lru_cache(64)
def _transformer(source: str, target: str) -> Transformer | None:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        return None


@lru_cache(64)
def _is_in_degrees(crs: str) -> bool:
    import pyproj

    return bool(crs) and (system := pyproj.CRS(crs)).is_geographic and system.axis_info[0].unit_name.lower() == "degree"
