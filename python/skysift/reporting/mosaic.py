"""Several images as one: a north-up mosaic if they lie together on the map, or else a contact sheet."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
import pyproj
import shapely

from skysift.analysis.zones import PixelZones
from skysift.core.boxes import Floats, Image
from skysift.core.detections import Detections
from skysift.core.georeference import AffineGeoreference, Georeference
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.reporting.backdrop import Backdrop, read_windows

MAX_SIDE = 5632
_BLOCK = 128  # pixels of the mosaic that one homography warps, and that prefer the same image
_MAX_SPREAD = 50  # times the images' own area: a mosaic with more empty ground would show nothing
_CAPTION_HEIGHT, _GUTTER = 28, 8  # pixels


def join_images(found: Detections) -> Backdrop:
    """The backdrop of results from several images. Each image is read once."""
    origins = [origin for origin in found.origins if origin]
    placed = [(one, one.georeference) for one in origins if one.georeference and one.georeference.on_earth]
    if len(placed) < len(origins) or (mosaic := _empty_mosaic(placed)) is None:
        return _contact_sheet(found, origins)
    canvas, plane = mosaic
    nearest = np.full((len(canvas) // _BLOCK + 1, canvas.shape[1] // _BLOCK + 1), np.inf)
    for origin, georeference in placed:
        _paste(origin, georeference, canvas, plane, nearest)

    def corners(part: Detections) -> Floats:
        assert part.origin and part.origin.georeference
        return plane.from_degrees(part.origin.georeference.to_degrees(part.corners)) if len(part) else part.corners

    whole = Origin(canvas, canvas.shape[1], len(canvas), georeference=plane)
    return Backdrop(whole, found.map_images(corners), found.zones.on(whole) if found.zones else None)


def _footprint(origin: Origin, georeference: Georeference, plane: Georeference) -> Floats:
    """Points all over the image's ground, in the pixels of `plane`."""
    grid = np.stack(np.meshgrid(np.linspace(0, origin.width, 9), np.linspace(0, origin.height, 9)), -1)
    points = plane.from_degrees(georeference.to_degrees(grid.reshape(-1, 2)))
    return points[np.isfinite(points).all(1)]


def _empty_mosaic(placed: Sequence[tuple[Origin, Georeference]]) -> tuple[Image, Georeference] | None:
    first, georeference = placed[0]
    ((longitude, latitude),) = georeference.to_degrees(np.array([[first.width / 2, first.height / 2]]))
    if math.isnan(longitude):
        return None
    crs = pyproj.CRS(proj="aeqd", lon_0=float(longitude), lat_0=float(latitude), datum="WGS84").to_wkt()
    footprints = [_footprint(*image, AffineGeoreference(crs, (1, 0, 0, 0, 1, 0))) for image in placed]  # in metres
    areas = np.array([shapely.MultiPoint(points).convex_hull.area for points in footprints])
    low, high = np.vstack(footprints).min(0), np.vstack(footprints).max(0)
    if areas.min() == 0 or np.prod(high - low) > _MAX_SPREAD * areas.sum():
        return None
    own_gsd = np.median(np.sqrt(areas / [origin.width * origin.height for origin, _ in placed]))
    gsd = max(own_gsd, (high - low).max() / MAX_SIDE)
    width, height = np.ceil((high - low) / gsd).astype(int)
    return np.zeros((height, width, 3), np.uint8), AffineGeoreference(crs, (gsd, 0, low[0], 0, -gsd, high[1]))


def _paste(origin: Origin, georeference: Georeference, canvas: Image, plane: Georeference, nearest: Floats) -> None:
    """Warp an image into the mosaic. Where images overlap, a block shows the one whose middle is nearest.

    `nearest` holds that distance for each block so far. Black is no data, in the image and in the mosaic.
    """
    footprint = _footprint(origin, georeference, plane)
    shrink = max(1, int(math.sqrt(origin.width * origin.height / shapely.MultiPoint(footprint).convex_hull.area)))
    (pixels,) = read_windows(origin, [Window(0, 0, origin.width, origin.height)], shrink)
    has_data = np.asarray(pixels.any(2), np.uint8)
    first, last = footprint.min(0).clip(0) // _BLOCK, footprint.max(0) // _BLOCK
    blocks = np.mgrid[int(first[0]) : int(last[0]) + 1, int(first[1]) : int(last[1]) + 1].reshape(2, -1).T
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float64) * _BLOCK
    sources = georeference.from_degrees(plane.to_degrees(blocks[:, None] * _BLOCK + square))
    for (column, row), source in zip(blocks, sources, strict=True):
        block = canvas[row * _BLOCK :][:_BLOCK, column * _BLOCK :][:, :_BLOCK]
        if np.isnan(source).any() or not block.size:
            continue
        # OpenCV counts from pixels' centres.
        matrix = cv2.getPerspectiveTransform(*np.array([source / shrink - 0.5, square - 0.5], np.float32))
        size = block.shape[1], len(block)
        covered = cv2.warpPerspective(has_data, matrix, size, flags=cv2.INTER_NEAREST) > 0
        distance = np.hypot(*(source.mean(0) / (origin.width, origin.height) - 0.5))
        if distance > nearest[row, column]:
            covered &= ~block.any(2)
        nearest[row, column] = min(distance, nearest[row, column])
        np.copyto(
            block, cv2.warpPerspective(pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE), where=covered[..., None]
        )


def _contact_sheet(found: Detections, origins: Sequence[Origin]) -> Backdrop:
    columns = math.ceil(math.sqrt(len(origins)))
    shrinks = [math.ceil(max(origin.width, origin.height) * columns / MAX_SIDE) for origin in origins]
    sizes = np.ceil([(one.width / shrink, one.height / shrink) for one, shrink in zip(origins, shrinks, strict=True)])
    cell = sizes.max(0).astype(int) + np.array([_GUTTER, _CAPTION_HEIGHT])
    canvas = np.zeros((cell[1] * math.ceil(len(origins) / columns), cell[0] * columns, 3), np.uint8)
    offsets = np.array([divmod(number, columns)[::-1] for number in range(len(origins))]) * cell + (0, _CAPTION_HEIGHT)
    zones = []
    for origin, shrink, (left, top) in zip(origins, shrinks, offsets.tolist(), strict=True):
        (pixels,) = read_windows(origin, [Window(0, 0, origin.width, origin.height)], shrink)
        canvas[top : top + len(pixels), left : left + pixels.shape[1]] = pixels
        cv2.putText(
            canvas,
            origin.name.encode(errors="replace").decode(),
            (left, top - _GUTTER),
            cv2.FONT_HERSHEY_SIMPLEX,
            0.55,
            (255,) * 3,
            1,
            cv2.LINE_AA,
        )
        if found.zones:
            inside = shapely.intersection(found.zones.on(origin).shapes, shapely.box(0, 0, origin.width, origin.height))
            zones.append(shapely.set_coordinates(inside, shapely.get_coordinates(inside) / shrink + (left, top)))
    corners = found.corners / np.array(shrinks)[found.origin_ids, None, None] + offsets[found.origin_ids, None]
    joined = PixelZones(found.zones.names, shapely.union_all(zones, axis=0)) if found.zones else None
    return Backdrop(Origin(canvas, canvas.shape[1], len(canvas)), corners, joined)
