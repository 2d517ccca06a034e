"""Detections as a map's features: outlines, and columns that say how large each object is and which way it lies."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from skysift.core.boxes import Floats, half_axes
from skysift.core.detections import Detections
from skysift.core.georeference import WGS84, Georeference
from skysift.core.origin import Origin
from skysift.errors import OutputError
from skysift.io.layers import DEGREE_DECIMALS, Columns, Layer

_TITLES = {"track_ids": "track"}  # of extra columns, in files


def to_layer(found: Detections, degrees: bool = False, centres: bool = False) -> Layer:
    """The boxes on the map, or in pixels if no image is on one.

    Where only some of several images are on the map, the rows of the others have no shape.

    Args:
        found: The results of one image or of several.
        degrees: Give longitude and latitude. Otherwise they are given only where the images' own CRSs differ.
        centres: Add the columns `longitude` and `latitude`.

    Raises:
        OutputError: Longitude and latitude are needed, and an image is on a map that has none.
    """
    placed = [origin for origin in _origins(found) if origin.georeference]
    systems = {origin.georeference.crs for origin in placed if origin.georeference}
    degrees = degrees or len(systems) > 1

    def corners(part: Detections) -> Floats:
        georeference = part.origin.georeference if part.origin else None
        if georeference is None or not len(part):
            return np.full((len(part), 4, 2), np.nan)
        if degrees and not georeference.on_earth:
            raise OutputError(f"{part.image_name or 'the image'} is not on Earth, so save it on its own, as gpkg")
        if degrees:
            return georeference.to_degrees(part.corners).round(DEGREE_DECIMALS)
        return georeference.to_map(part.corners)

    if not placed:
        return Layer(_rings(found.corners.round(2)), attributes(found, centres))
    return Layer(_rings(found.map_images(corners)), attributes(found, centres), WGS84 if degrees else systems.pop())


def attributes(found: Detections, centres: bool = False) -> Columns:
    """What is known of each object besides its outline. `centres` adds `longitude` and `latitude`, on the map."""
    columns: Columns = {"class": np.array([as_unicode(name) for name in found.class_names], object)[found.class_ids]}
    columns["score"] = found.scores.astype(np.float64).round(4)
    if found.origin and found.origin.frame is not None:
        columns["frame"] = np.full(len(found), found.origin.frame)
    origins = _origins(found)
    on_earth = any(origin.georeference and origin.georeference.on_earth for origin in origins)
    if on_earth or any(origin.gsd for origin in origins):
        length, width, bearing, longitude, latitude = found.map_images(_measure).T
        columns |= {"length_m": length.round(3), "width_m": width.round(3)}
        if on_earth:
            columns["bearing"] = (bearing % 180).round(1) % 180
        if on_earth and centres:
            columns |= {"longitude": longitude.round(DEGREE_DECIMALS), "latitude": latitude.round(DEGREE_DECIMALS)}
    for name, column in found.columns.items():
        if column.ndim == 1 and not name.startswith("_"):
            columns[_TITLES.get(name, name)] = _plain(column)
    return columns


@lru_cache(1024)
def as_unicode(text: str) -> str:
    """A file name's bytes that are not UTF-8 become escapes, so that any format can hold the name."""
    return text.encode(errors="backslashreplace").decode()


def _plain(column: np.ndarray) -> np.ndarray:
    """An extra column as numbers, truth values or text."""
    if column.dtype.kind == "f":
        return column.astype(str).astype(np.float64)  # so that a float32's 0.1 is not written as 0.10000000149
    if column.dtype.kind in "iub":
        return column
    values = column.tolist()
    return np.array([None if value is None else as_unicode(str(value)) for value in values], object)


def _origins(found: Detections) -> list[Origin]:
    return [origin for origin in found.origins or [found.origin] if origin]


def _measure(found: Detections) -> Floats:
    """(N, 5) length and width in metres, bearing, longitude and latitude, with NaN for what is unknown."""
    origin, boxes = found.origin, found.boxes.astype(np.float64)
    if origin and origin.georeference and origin.georeference.on_earth and len(found):
        return _measure_on_earth(boxes, origin.georeference)
    measures = np.full((len(found), 5), np.nan)
    if origin and origin.gsd:
        measures[:, :2] = np.sort(boxes[:, 2:4])[:, ::-1] * origin.gsd
    return measures


def _measure_on_earth(boxes: Floats, georeference: Georeference) -> Floats:
    """On the ellipsoid, since a projection's metres can be stretched, and its north is not true north."""
    import pyproj

    def geodesics(starts: Floats, ends: Floats) -> Floats:
        """(3, ...) the azimuth at the start and at the end, and the length."""
        points = np.concatenate(np.broadcast_arrays(starts, ends), -1)
        return np.array(pyproj.Geod(ellps="WGS84").inv(*np.moveaxis(points, -1, 0)))

    centres, reach = boxes[:, None, :2], half_axes(boxes)
    # The middles of the sides: (N, 2, 2), ahead of the centre and behind it along each of the box's two axes.
    centre, ahead, behind = (georeference.to_degrees(points) for points in (centres, centres + reach, centres - reach))
    sides, bearings = geodesics(behind, ahead)[2], geodesics(centre, ahead)[0]
    bearing = np.where(sides[:, 0] >= sides[:, 1], bearings[:, 0], bearings[:, 1])
    return np.column_stack([sides.max(1), sides.min(1), bearing, centre[:, 0]])


def _rings(corners: Floats) -> Floats:
    """(N, 5, 2): closed, and anticlockwise where y points up, as RFC 7946 asks of outer rings."""
    (ux, uy), (vx, vy) = (corners[:, 1] - corners[:, 0]).T, (corners[:, 2] - corners[:, 1]).T
    anticlockwise = (ux * vy > uy * vx)[:, None, None]
    return np.where(anticlockwise, corners[:, [0, 1, 2, 3, 0]], corners[:, [0, 3, 2, 1, 0]])
