"""Finding the same spots of ground in overlapping photos."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import cv2
import numpy as np

from skysift.core.boxes import Floats
from skysift.core.origin import Origin
from skysift.imagery.camera import Camera
from skysift.imagery.scene import open_scene

PICTURE_PIXELS = 700_000
"""Features are found in a picture of the ground, as seen from straight above, of about this size."""
MAX_FEATURES, MIN_TIES, MAX_TIES = 2500, 12, 40
_NEAREST, _DIRECTIONS = 4, 8
"""Each photo is compared with that many nearest ones, and with the nearest in each of that many directions."""
_RATIO = 0.8
"""A feature's best match must be this much closer than its second best, which rules out rows of like cars."""
_TOLERANCE = 0.012  # of the camera's distance: roofs, trees and tilt keep photos from fitting exactly
_MAX_SCALE_ERROR, _MAX_GPS_ERROR = 1.4, 20  # a factor; metres
_KEPT_PHOTOS = 256


class Ties(NamedTuple):
    """Spots that two photos both show."""

    photos: tuple[int, int]
    pixels: Floats
    """(2, N, 2): in the first photo, and in the second."""
    turn: float
    """Radians anticlockwise by which the second's tags turn the ground further than the first's do."""


class _Features(NamedTuple):
    pixels: Floats
    ground: Floats
    """(N, 2) metres east and north of the camera, going by its tags."""
    descriptors: np.ndarray


def find_ties(photos: Sequence[Origin], places: Floats) -> Iterator[Ties]:
    """For each pair of neighbours that can be matched. `places` are the cameras' (N, 2) metres east and north.

    Raises:
        InputError: a photo can no longer be read.
    """
    features = lru_cache(_KEPT_PHOTOS)(lambda index: _features_of(photos[index]))
    for first, second in _neighbours(photos, places):
        distance = np.mean([cast(Camera, photos[index].georeference).viewing_distance for index in (first, second)])
        baseline = float(np.linalg.norm(places[first] - places[second]))
        if matched := _match(features(first), features(second), float(distance), baseline):
            yield Ties((first, second), *matched)


def footprint(photo: Origin) -> Floats:
    """(N, 2) metres from the camera to points all over the ground that it shows, less any far in the distance."""
    camera = cast(Camera, photo.georeference)
    shares = np.linspace(0, 1, 9)
    ground = camera.to_ground(np.stack(np.meshgrid(shares * photo.width, shares * photo.height), -1).reshape(-1, 2))
    distances = np.linalg.norm(ground - (0, 0, camera.altitude), axis=1)
    return ground[distances <= 2 * np.nanmedian(distances), :2]


def _neighbours(photos: Sequence[Origin], places: Floats) -> list[tuple[int, int]]:
    """Pairs that could overlap whichever way they face; near by their cameras, or by the ground that they look at."""
    footprints = [footprint(photo) for photo in photos]
    reaches = np.array([np.linalg.norm(points, axis=1).max() for points in footprints])
    pairs: set[tuple[int, int]] = set()
    for index in range(len(photos)):
        within = np.flatnonzero(np.linalg.norm(places - places[index], axis=1) < reaches + reaches[index])
        within = within[within != index]
        looks = np.array([footprints[other].mean(0) for other in within]).reshape(-1, 2) - footprints[index].mean(0)
        for offsets in (places[within] - places[index], places[within] - places[index] + looks):
            order = np.linalg.norm(offsets, axis=1).argsort()
            directions = np.rint(np.arctan2(*offsets[order].T) / (2 * np.pi) * _DIRECTIONS) % _DIRECTIONS
            chosen = within[order[[*range(len(order))[:_NEAREST], *np.unique(directions, return_index=True)[1]]]]
            pairs.update((min(index, other), max(index, other)) for other in chosen.tolist())
    return sorted(pairs)


def _features_of(photo: Origin) -> _Features:
    camera, points = cast(Camera, photo.georeference), footprint(photo)
    south_west, north_east = points.min(0), points.max(0)
    step = np.sqrt(np.prod(north_east - south_west) / PICTURE_PIXELS)  # metres a pixel of the picture
    step = max(step, camera.viewing_distance / camera.lens.focal_length)
    with open_scene(photo.image, bands=photo.bands, gsd=1) as scene:
        view = scene.view(min(1.2 * camera.viewing_distance / camera.lens.focal_length / step, 1))
        grey = cv2.cvtColor(np.ascontiguousarray(view.rows(0, view.height)), cv2.COLOR_RGB2GRAY)

    in_picture = (points - (south_west[0], north_east[1])) * (1, -1) / step
    in_photo = camera.to_pixels(camera.offsets_to_degrees(points))
    to_picture = cv2.findHomography(in_photo * view.scale - 0.5, in_picture)[0]  # OpenCV counts from pixels' centres
    size = tuple(np.ceil(in_picture.max(0)).astype(int).tolist())
    picture = cv2.warpPerspective(grey, to_picture, size, borderMode=cv2.BORDER_REPLICATE)
    shown = cv2.warpPerspective(np.ones_like(grey), to_picture, size, flags=cv2.INTER_NEAREST)
    sift = cv2.SIFT.create(MAX_FEATURES, contrastThreshold=0.015)  # low, for grass and asphalt
    keypoints, descriptors = sift.detectAndCompute(picture, shown)
    if not keypoints:
        return _Features(np.empty((0, 2)), np.empty((0, 2)), np.empty((0, 128), np.uint8))
    spots = np.array([[keypoint.pt for keypoint in keypoints]])
    pixels = (cv2.perspectiveTransform(spots, np.linalg.inv(to_picture))[0] + 0.5) / view.scale
    ground = camera.to_ground(pixels)[:, :2]
    known = np.isfinite(ground).all(1)
    return _Features(pixels[known], ground[known], np.asarray(descriptors[known], np.uint8))


def _match(first: _Features, second: _Features, distance: float, baseline: float) -> tuple[Floats, float] | None:
    if min(len(first.pixels), len(second.pixels)) < MIN_TIES:
        return None
    # Square roots of the histograms' shares are unit vectors, so one product of matrices gives all their distances.
    a, b = (np.sqrt(one / one.sum(1, np.float32, keepdims=True).clip(1)) for one in (first[2], second[2]))
    likeness = a @ b.T
    rows, best = np.arange(len(a)), likeness.argmax(1)
    nearest = 1 - likeness[rows, best]
    likeness[rows, best] = 0
    rows = rows[nearest < _RATIO**2 * (1 - likeness.max(1))]
    for spots in (second.pixels[best], first.pixels):  # each spot once: SIFT describes some in several directions
        rows = rows[np.unique(spots[rows], axis=0, return_index=True)[1]]
    if len(rows) < MIN_TIES:
        return None
    fit, agrees = cv2.estimateAffinePartial2D(
        first.ground[rows], second.ground[best[rows]], ransacReprojThreshold=_TOLERANCE * distance, maxIters=5000
    )
    if fit is None or agrees.sum() < MIN_TIES:
        return None
    scale, apart = np.hypot(*fit[:, 0]), np.hypot(*fit[:, 2])  # the first camera's own place is (0, 0)
    if not 1 / _MAX_SCALE_ERROR < scale < _MAX_SCALE_ERROR or abs(apart - baseline) > _MAX_GPS_ERROR + 0.3 * baseline:
        return None
    rows = np.random.default_rng(0).permutation(rows[agrees.ravel() > 0])[:MAX_TIES]
    return np.stack([first.pixels[rows], second.pixels[best[rows]]]), float(np.arctan2(fit[1, 0], fit[0, 0]))
