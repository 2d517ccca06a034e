"""Detections as a map's features: rings, and columns that say how large each object is and which way it lies."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from skysift.core.boxes import Floats
from skysift.core.detections import Detections
from skysift.errors import InputError

Columns = dict[str, np.ndarray]
DEGREE_DECIMALS = 9  # 0.1 mm
_EQUATOR_RADIUS, _ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # WGS 84


def degrees_of(found: Detections) -> Floats | None:
    """(N, 4, 2) corners as longitude and latitude, if the image's georeference puts them on Earth."""
    georeference = found.origin.georeference if found.origin else None
    if georeference is None:
        return None
    if not len(found):
        return found.corners
    from skysift.imagery import gdal  # slow to load

    try:
        with gdal.reading(Path(found.image_name)):
            degrees = gdal.to_longitude_latitude(found.corners, georeference)
    except InputError:
        return None
    if not np.isfinite(degrees).all() or np.abs(degrees[..., 1]).max() > 90:
        return None
    degrees[..., 0] -= 360 * np.round(degrees[..., 0] / 360)  # some rasters count from 0 to 360
    return degrees


def columns_of(found: Detections, degrees: Floats | None) -> Columns:
    """What is known of each object besides its outline. `degrees` is from `degrees_of`."""
    columns: Columns = {"class": np.array(found.names, object), "score": found.scores.astype(np.float64).round(4)}
    if found.origin and found.origin.frame is not None:
        columns["frame"] = np.full(len(found), found.origin.frame)
    if degrees is not None:
        return columns | _measured(degrees)
    if found.origin and found.origin.gsd:
        return columns | _sizes(found.boxes[:, 2:4].astype(np.float64) * found.origin.gsd)
    return columns


def centres_of(degrees: Floats) -> Floats:
    """(N, 2) longitude and latitude."""
    x, y, z = _from_earths_centre(degrees).mean(1).T
    return np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y) * (1 - _ECCENTRICITY_SQUARED))]).T


def rings_of(corners: Floats) -> Floats:
    """(N, 5, 2): closed, and anticlockwise where y points up, as RFC 7946 asks of outer rings."""
    (ux, uy), (vx, vy) = (corners[:, 1] - corners[:, 0]).T, (corners[:, 2] - corners[:, 1]).T
    anticlockwise = (ux * vy > uy * vx)[:, None, None]
    return np.where(anticlockwise, corners[:, [0, 1, 2, 3, 0]], corners[:, [0, 3, 2, 1, 0]])


def _measured(degrees: Floats) -> Columns:
    """In space rather than on the raster's projection, whose metres can be stretched and whose north is not true."""
    a, b, c, d = _from_earths_centre(degrees).swapaxes(0, 1)
    axes = np.stack([b - a + c - d, d - a + c - b], 1) / 2  # (N, 2, 3), between the middles of opposite sides
    sides = np.linalg.norm(axes, axis=2)
    x, y, z = axes[np.arange(len(axes)), sides.argmax(1)].T
    longitude, latitude = np.radians(centres_of(degrees)).T
    east = y * np.cos(longitude) - x * np.sin(longitude)
    north = z * np.cos(latitude) - (x * np.cos(longitude) + y * np.sin(longitude)) * np.sin(latitude)
    return _sizes(sides) | {"bearing": (np.degrees(np.arctan2(east, north)) % 180).round(1) % 180}


def _sizes(sides: Floats) -> Columns:
    return {"length_m": sides.max(1).round(3), "width_m": sides.min(1).round(3)}


def _from_earths_centre(degrees: Floats) -> Floats:
    """(..., 2) longitude and latitude to (..., 3) metres, on the ellipsoid."""
    longitude, latitude = np.radians(np.moveaxis(degrees, -1, 0))
    normal = _EQUATOR_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    from_axis, z = normal * np.cos(latitude), normal * (1 - _ECCENTRICITY_SQUARED) * np.sin(latitude)
    return np.stack([from_axis * np.cos(longitude), from_axis * np.sin(longitude), z], -1)
