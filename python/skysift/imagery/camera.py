"""A photo's georeference: rays from a camera to the ground.

The camera's axes are x to the right, y down the picture and z ahead. The ground's are east, north and up, in metres
from the point beneath the camera.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from skysift.core.boxes import Floats
from skysift.core.georeference import WGS84, Georeference

if TYPE_CHECKING:
    from pyproj import Geod

MIN_DEPRESSION = 10
"""Degrees. Nearer to the horizon than this, an error of one degree moves a point by over a tenth of its distance."""
_MIN_DESCENT = math.sin(math.radians(MIN_DEPRESSION))
_MARCH_STEPS = 256
_UNDISTORT_STEPS = 30


@dataclass(frozen=True, eq=False)
class Lens:
    from_pixels: Floats
    """3 x 3. It takes a pixel (x, y, 1) to where its ray would meet the plane z = 1 if the lens did not distort."""
    distortion: tuple[float, ...] = ()
    """OpenCV's k1, k2, p1, p2, k3, if the picture has not been corrected."""

    @property
    def focal_length(self) -> float:
        """In pixels."""
        return float(1 / np.sqrt(abs(np.linalg.det(self.from_pixels))))

    def rays(self, pixels: Floats) -> Floats:
        """(N, 2) pixels to (N, 3) directions with z = 1."""
        points = pixels @ self.from_pixels[:2, :2].T + self.from_pixels[:2, 2]
        if self.distortion:
            seen = points
            with np.errstate(over="ignore", invalid="ignore"):  # far outside the picture, it does not settle
                for _ in range(_UNDISTORT_STEPS):
                    points = points + seen - self._distorted(points)
        return np.column_stack([points, np.ones(len(points))])

    def pixels(self, rays: Floats) -> Floats:
        """(N, 3) directions to (N, 2) pixels, NaN for those behind the camera."""
        points = rays[:, :2] / np.where(rays[:, 2:] > 0, rays[:, 2:], np.nan)
        if self.distortion:
            # The polynomial folds back beyond the picture's corners, so out there its last true scale is kept.
            excess = np.maximum(np.hypot(*points.T) / (1.25 * np.hypot(*self.from_pixels[:2, 2])), 1)[:, None]
            points = self._distorted(points / excess) * excess
        return (points - self.from_pixels[:2, 2]) @ np.linalg.inv(self.from_pixels[:2, :2]).T

    def _distorted(self, points: Floats) -> Floats:
        (k1, k2, p1, p2, k3), (x, y) = self.distortion, points.T
        r2 = x * x + y * y
        tangential = np.column_stack([2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y])
        return points * (1 + k1 * r2 + k2 * r2**2 + k3 * r2**3)[:, None] + tangential


@dataclass(frozen=True, eq=False)
class Terrain:
    """The ground's heights on a square grid around a camera."""

    heights: Floats
    """(north, east), in metres. NaN where they are unknown."""
    reach: float
    """Metres from the middle to each side."""
    middle: tuple[float, ...] = (0, 0)

    def at(self, points: Floats) -> Floats:
        """The heights at (..., 2) east and north, blended between the four nearest. NaN beyond the grid."""
        last = len(self.heights) - 1
        places = ((points - self.middle) / self.reach + 1) / 2 * last
        inside = ((places >= 0) & (places <= last)).all(-1)
        corners = np.minimum(np.where(inside[..., None], places, 0).astype(int), last - 1)
        (column, row), (across, up) = np.moveaxis(corners, -1, 0), np.moveaxis(places - corners, -1, 0)
        south, north = (
            self.heights[y, column] * (1 - across) + self.heights[y, column + 1] * across for y in (row, row + 1)
        )
        return np.where(inside, south * (1 - up) + north * up, np.nan)


@dataclass(frozen=True, eq=False)
class Camera(Georeference):
    """Its map is longitude and latitude. Pixels near or above the horizon have no place on it."""

    longitude: float
    latitude: float
    altitude: float
    """Metres above level ground; or, with a terrain, above the zero of its heights."""
    rotation: Floats
    """3 x 3, from the camera's axes to the ground's."""
    lens: Lens
    terrain: Terrain | None = None

    @property
    def crs(self) -> str:  # type: ignore[override]
        return _degrees_wkt()

    @property
    def on_earth(self) -> bool:
        return True

    @cached_property
    def viewing_distance(self) -> float:
        """Metres to the ground in the middle of the picture; NaN if there is none there."""
        middle = self.to_ground(self.lens.pixels(np.array([[0.0, 0.0, 1.0]])))[0]
        return float(np.linalg.norm(middle - (0, 0, self.altitude)))

    def moved(self, shift: Floats, turn: Floats) -> Camera:
        """Shifted by metres east, north and up, and turned by a 3 x 3 matrix in the ground's axes."""
        longitude, latitude = self.offsets_to_degrees(shift[None, :2])[0].tolist()
        terrain = self.terrain and replace(self.terrain, middle=tuple(self.terrain.middle - shift[:2]))
        return Camera(longitude, latitude, self.altitude + float(shift[2]), turn @ self.rotation, self.lens, terrain)

    def rays(self, pixels: Floats) -> Floats:
        """(N, 2) pixels to (N, 3) directions in the ground's axes."""
        return self.lens.rays(pixels) @ self.rotation.T

    def to_map(self, pixels: Floats) -> Floats:
        return self.offsets_to_degrees(self.to_ground(np.reshape(pixels, (-1, 2)))[:, :2]).reshape(np.shape(pixels))

    def to_pixels(self, points: Floats) -> Floats:
        offsets = self.degrees_to_offsets(np.reshape(points, (-1, 2)))
        heights = self.terrain.at(offsets) if self.terrain else np.zeros(len(offsets))
        if self.terrain:  # so that an outline which runs on beyond the grid still has all its corners
            heights[np.isnan(heights)] = np.nanmedian(self.terrain.heights)
        rays = np.column_stack([offsets, heights - self.altitude])
        return self.lens.pixels(rays @ self.rotation).reshape(np.shape(points))

    def to_ground(self, pixels: Floats) -> Floats:
        """(N, 2) pixels to (N, 3) east, north and height, where their rays first meet the ground."""
        rays = self.rays(pixels)
        rays[~(-rays[:, 2] >= _MIN_DESCENT * np.linalg.norm(rays, axis=1))] = np.nan
        rays /= -rays[:, 2:]  # each now descends one metre
        drops = self._drops_to(self.terrain, rays) if self.terrain else np.full(len(rays), self.altitude)
        return rays * drops[:, None] + (0, 0, self.altitude)

    def offsets_to_degrees(self, offsets: Floats) -> Floats:
        """(N, 2) metres east and north of the camera to longitude and latitude."""
        azimuths, distances = np.degrees(np.arctan2(*offsets.T)).tolist(), np.hypot(*offsets.T).tolist()
        here = [self.longitude] * len(offsets), [self.latitude] * len(offsets)
        return np.column_stack(_geod().fwd(*here, azimuths, distances)[:2])

    def degrees_to_offsets(self, degrees: Floats) -> Floats:
        here = [self.longitude] * len(degrees), [self.latitude] * len(degrees)
        azimuths, _, distances = _geod().inv(*here, *degrees.T.tolist())
        return np.column_stack([np.sin(np.radians(azimuths)), np.cos(np.radians(azimuths))]) * np.c_[distances]

    def _drops_to(self, terrain: Terrain, rays: Floats) -> Floats:
        """How far each ray descends before it first passes under the ground."""
        least, most = (self.altitude - float(extreme(terrain.heights)) for extreme in (np.nanmax, np.nanmin))
        drops = np.linspace(max(least - 1, 0), most + 1, _MARCH_STEPS)
        clearances = self.altitude - drops - terrain.at(rays[:, None, :2] * drops[:, None])  # (ray, step)
        under = (clearances <= 0).argmax(1)
        before, after = (clearances[np.arange(len(rays)), step] for step in (under - 1, under))
        return drops[under] + (drops[1] - drops[0]) * after / np.where(under > 0, before - after, np.nan)


def rotation_of(yaw: float, pitch: float, roll: float, looks_down: bool = False) -> Floats:
    """From a camera's axes to the ground's.

    Args:
        yaw, pitch, roll: degrees, as for an aircraft: clockwise from north, nose up, right wing down.
        looks_down: whether the camera points down from the aircraft, with its top ahead, rather than ahead.
    """
    (cy, cp, cr), (sy, sp, sr) = np.cos(np.radians([yaw, pitch, roll])), np.sin(np.radians([yaw, pitch, roll]))
    to_north_east_down = (
        np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]])
        @ np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]])
        @ np.array([[1, 0, 0], [0, cr, -sr], [0, sr, cr]])
    )
    to_aircraft = [[0, -1, 0], [1, 0, 0], [0, 0, 1]] if looks_down else [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
    return np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]]) @ to_north_east_down @ np.array(to_aircraft)


@cache
def _degrees_wkt() -> str:
    import pyproj

    return pyproj.CRS(WGS84).to_wkt()


@cache
def _geod() -> Geod:
    import pyproj

    return pyproj.Geod(ellps="WGS84")
