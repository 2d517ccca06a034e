"""Making a clean crop look as if a worse sensor took it in worse weather, or as if it came from a screenshot."""

from __future__ import annotations

import string
from functools import cache

import cv2
import numpy as np

from skysift.core.boxes import Image
from skysift.training.augment import log_uniform

MAX_COARSENING = 3.5
_GRAIN_SIDE = 1024
_LETTERS = list(string.ascii_letters + string.digits)


def degrade(image: Image, rng: np.random.Generator, max_coarsening: float) -> Image:
    """A random few of: shadow, a coarser sensor, haze, dim light, noise, text and JPEG artefacts.

    The coarser sensor's pixels are at most `max_coarsening` of the crop's, so that its objects stay visible.
    """
    size = image.shape[1::-1]
    if rng.random() < 0.25:
        image = _shaded(image, rng)
    if max_coarsening > 1.2 and rng.random() < 0.5:
        factor = log_uniform(rng, 1.2, min(max_coarsening, MAX_COARSENING))
        image = np.asarray(cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA))
    if rng.random() < 0.3:
        image = np.asarray(cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 0.9)))
    contrast = 1.0
    if rng.random() < 0.55:
        # What is lost in contrast comes back as a veil: none in dim light, and a bright one in haze.
        contrast = log_uniform(rng, 0.25, 0.85)
        veil = (1 - contrast) * rng.choice([rng.uniform(0, 40), rng.uniform(40, 210)]) * rng.normal(1, 0.08, 3)
        image = np.asarray(cv2.transform(image, np.column_stack([contrast * np.eye(3), veil])))
    if rng.random() < 0.55:
        image = _noisy(image, rng, contrast * log_uniform(rng, 2, 14))
    if rng.random() < 0.35:
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(85 - 55 * contrast, 92))])[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    image = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_CUBIC))
    if rng.random() < 0.1:
        _write_on(image, rng)
    return image


def _shaded(image: Image, rng: np.random.Generator) -> Image:
    """Under the bluish shadow of something out of view."""
    corners = (rng.uniform(-0.3, 1.3, (4, 2)) * image.shape[1::-1]).astype(np.int32)
    mask = cv2.fillConvexPoly(np.zeros(image.shape[:2], np.uint8), cv2.convexHull(corners), 1)
    shadow = cv2.transform(image, np.diag(rng.uniform(0.3, 0.65) * np.array([0.9, 1.0, 1.15])))
    return np.asarray(cv2.copyTo(shadow, mask, image.copy()))


@cache
def _grain() -> np.ndarray:
    """Unit noise, made once: drawing it for each crop would cost more than all else here."""
    return np.random.default_rng(0).standard_normal((_GRAIN_SIDE, _GRAIN_SIDE, 3), np.float32)


def _noisy(image: Image, rng: np.random.Generator, sigma: float) -> Image:
    height, width = np.minimum(image.shape[:2], _GRAIN_SIDE)
    top, left = rng.integers(_GRAIN_SIDE - height + 1), rng.integers(_GRAIN_SIDE - width + 1)
    grain = _grain()[top : top + height, left : left + width]
    # The three bands of a pan-sharpened image share most of their noise.
    shared = rng.random()
    grain = cv2.transform(grain, sigma * ((1 - shared) * np.eye(3) + shared / np.sqrt(3)))
    grain = cv2.resize(grain, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return np.asarray(cv2.add(image, grain, dtype=cv2.CV_8U))


def _write_on(image: Image, rng: np.random.Generator) -> None:
    """A watermark or a map's label."""
    text = "".join(rng.choice(_LETTERS, rng.integers(2, 12)))
    at = (rng.uniform((-0.2, 0.1), (0.7, 1.0)) * image.shape[1::-1]).astype(int).tolist()
    thickness = int(rng.integers(1, 3))
    font, scale, grey = int(rng.integers(5)), log_uniform(rng, 0.3, 1.1), float(rng.choice([255, 255, 200, 20]))
    outline = [(0.0, offset) for offset in ((-1, -1), (1, -1), (-1, 1), (1, 1))] if rng.random() < 0.5 else []
    for level, (right, down) in [*outline, (grey, (0, 0))]:
        cv2.putText(image, text, (at[0] + right, at[1] + down), font, scale, (level,) * 3, thickness, cv2.LINE_AA)
