"""Putting a drone's photo on the map, or saying what that would take."""

from __future__ import annotations

import math
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from skysift.core.origin import Origin
from skysift.errors import InputError
from skysift.imagery.camera import MIN_DEPRESSION, Camera, Terrain, rotation_of
from skysift.imagery.drone_tags import DroneTags
from skysift.imagery.exif import Header

HEIGHT_RANGE = (1, 10_000)
"""Metres above the ground. A drone that flies below its take-off point writes less."""
_TERRAIN_POINTS = 257
_TERRAIN_REACH = 2
"""The terrain reaches this many times as far as the photo would on level ground, since the ground may fall away."""
_MAX_READ_SIDE = 1024


def locate(
    origin: Origin, header: Header, name: str, height: float | None, elevation: str | os.PathLike[str] | None
) -> Origin:
    """An upright photo's origin, with as much of a scale and a georeference as its tags give, and notes on the rest.

    Raises:
        InputError: the elevation raster cannot be read, or is not on the map.
    """
    tags = DroneTags(header)
    if not tags.is_from_drone and height is None:
        return origin
    stored_size = (origin.height, origin.width) if header.orientation > 4 else (origin.width, origin.height)
    position, lens, angles = tags.position(), tags.lens(*stored_size), tags.rotation()
    rotation, has_yaw = angles or (rotation_of(0, -90, 0), False)
    above_ground = tags.height() if height is None else height
    altitude = tags.altitude() if elevation is not None and height is None and position else None

    def unplaced(reason: str, gsd: float | None = None) -> Origin:
        return replace(origin, gsd=gsd, notes=(*origin.notes, f"{name} is not on the map: {reason}"))

    if tags.is_cropped(*stored_size):
        return unplaced("it has been cropped or turned since its tags were written")
    lacking = {
        "focal length": lens is None,
        "height above the ground (give --height)": altitude is None and not _is_plausible(above_ground),
        "GPS position": position is None,
        "camera angles": not has_yaw,
    }
    reason = "its tags give no usable " + ", ".join(what for what, is_lacking in lacking.items() if is_lacking)
    if lens is None or (altitude is None and not _is_plausible(above_ground)):
        return unplaced(reason)

    longitude, latitude = position or (0, 0)  # the scale needs none
    camera = Camera(longitude, latitude, above_ground or 0, rotation, lens)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (origin.width, origin.height)
    if elevation is not None and position:
        camera, problem = _over_terrain(camera, Path(elevation), altitude, corners)
        if problem:
            return unplaced(problem)
    if math.isnan(camera.viewing_distance):
        beyond = ", or beyond the elevation raster" if camera.terrain else ""
        return unplaced(
            f"its tags say that the camera looks less than {MIN_DEPRESSION} degrees below the horizon{beyond}"
        )
    # Across the line of sight. Along it a tilted view shortens the ground, but hardly what stands on it.
    gsd = camera.viewing_distance / lens.focal_length
    if any(lacking.values()):
        return unplaced(reason, gsd)
    notes = origin.notes
    if np.isnan(camera.to_ground(corners)).any():
        where = "too near the horizon" + (" or beyond the elevation raster" if camera.terrain else "")
        notes += (f"part of {name} is {where}, and objects there are not on the map",)
    return replace(origin, georeference=camera, gsd=gsd, notes=notes)


def _is_plausible(height: float | None) -> bool:
    return height is not None and HEIGHT_RANGE[0] <= height <= HEIGHT_RANGE[1]


def _over_terrain(camera: Camera, elevation: Path, altitude: float | None, corners: np.ndarray) -> tuple[Camera, str]:
    """The camera at `altitude`, or else at its own height above the ground beneath it; or why that cannot be."""
    beneath = float(_read_heights(elevation, np.array([[camera.longitude, camera.latitude]]))[0])
    if math.isnan(beneath):
        return camera, f"{elevation} has no height beneath it"
    if altitude is not None:
        camera = replace(camera, altitude=altitude - beneath)
        if not _is_plausible(camera.altitude):
            return (
                camera,
                f"its altitude, {altitude:.0f} m, does not suit the {beneath:.0f} m of {elevation} (give --height)",
            )
    farthest = np.nan_to_num(np.abs(camera.to_ground(corners)[:, :2]), nan=np.inf).max()
    reach = _TERRAIN_REACH * min(farthest, camera.altitude / math.tan(math.radians(MIN_DEPRESSION)))
    steps = np.linspace(-reach, reach, _TERRAIN_POINTS)
    grid = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    heights = _read_heights(elevation, camera.offsets_to_degrees(grid)).reshape(len(steps), -1).astype(np.float32)
    return replace(camera, altitude=camera.altitude + beneath, terrain=Terrain(heights, reach)), ""


def _read_heights(path: Path, degrees: np.ndarray) -> np.ndarray:
    """The first band at (N, 2) longitudes and latitudes, blended between pixels. NaN where it has no data."""
    import cv2  # these are slow to load

    from skysift.imagery.fill import DATA_RANGE
    from skysift.imagery.gdal import File
    from skysift.imagery.placement import read_georeference

    georeference, _ = read_georeference(path)
    if georeference is None or not georeference.on_earth:
        raise InputError(f"{path} is not on the map, so it cannot give the ground's heights")
    pixels = georeference.from_degrees(degrees)

    def read(file: File) -> np.ndarray:
        heights = np.full(len(pixels), np.nan)
        with file.open(sidecars=True) as described, file.open() as dataset:
            size = np.array([dataset.width, dataset.height])
            if not (inside := ((pixels >= 0) & (pixels <= size)).all(1)).any():
                return heights
            first = np.maximum(pixels[inside].min(0) - 1, 0).astype(int)
            end = np.minimum(pixels[inside].max(0) + 2, size).astype(int)
            shape = np.minimum(end - first, _MAX_READ_SIDE)
            window = (first[1], end[1]), (first[0], end[0])
            values = dataset.read(1, window=window, out_shape=tuple(shape[::-1]), out_dtype="float32")
            values[(values == described.nodata) | ~(values > DATA_RANGE[0])] = np.nan
            to_metres = 0.3048 if (described.units[0] or "").lower().endswith(("ft", "foot", "feet")) else 1
            values = (values * described.scales[0] + described.offsets[0]) * to_metres
        places = ((pixels - first) * shape / (end - first) - 0.5).astype(np.float32)
        grid = np.nan_to_num(places).reshape(math.isqrt(len(places)), -1, 2)  # OpenCV takes no very long row
        blended = cv2.remap(values, grid[..., 0], grid[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.where(inside, blended.ravel(), np.nan)

    with ExitStack() as resources:
        file = File.at(path, resources)
        return file.call(read, file)
