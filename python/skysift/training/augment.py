"""Random views of a scene: geometry as an affine map, and colour."""

from __future__ import annotations

import math

import cv2
import numpy as np

from skysift.core.boxes import Floats, Image, half_axes

MAX_STRETCH = 1.15
TILT = math.radians(10)
_LUMA = np.array([0.299, 0.587, 0.114])
_AROUND_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)  # cross product with the grey axis


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_linear_map(rng: np.random.Generator, zoom: float, any_angle: bool, level_share: float = 0.0) -> Floats:
    """A (2, 2) flip, turn and slight stretch, times `zoom`. Without `any_angle`, turns are whole quarters.

    In `level_share` of them the turn is only a tilt, so that the top stays up.
    """
    # Some views stay square to the pixel grid in any case, as the edges of real images and tiles are.
    angle = rng.uniform(0, 2 * math.pi) if any_angle and rng.random() < 0.8 else rng.integers(4) * math.pi / 2
    if level_share and rng.random() < level_share:
        angle = rng.normal(0, TILT) if any_angle and rng.random() < 0.5 else 0.0
    cos, sin = math.cos(angle), math.sin(angle)
    stretch = math.sqrt(log_uniform(rng, 1 / MAX_STRETCH, MAX_STRETCH))
    flip = 1 if rng.random() < 0.5 else -1
    return zoom * np.array([[cos, -sin], [sin, cos]]) * (flip * stretch, 1 / stretch)


def map_boxes(boxes: Floats, is_round: np.ndarray, linear: Floats, shift: Floats) -> Floats:
    """Boxes under `linear @ point + shift`. The `w` axis and the area carry over; round objects stay upright."""
    axis = half_axes(boxes)[:, 0] @ linear.T
    area = boxes[:, 2] * boxes[:, 3] * abs(np.linalg.det(linear))
    w = np.where(is_round, np.sqrt(area), 2 * np.hypot(*axis.T))
    angle = np.where(is_round, 0.0, np.arctan2(axis[:, 1], axis[:, 0]))
    return np.column_stack([boxes[:, :2] @ linear.T + shift, w, area / w, angle])


def warp(image: Image, linear: Floats, shift: Floats, width: int, height: int) -> Image:
    """The view under `linear @ point + shift`, black beyond the image's edge, as padded tiles are."""
    # Only the part in view goes to OpenCV, which takes no image over 32,767 px a side.
    seen = np.linalg.solve(linear, (np.array([[0, 0], [width, 0], [0, height], [width, height]]) - shift).T)
    # Interpolation alone would skip pixels that a coarser sensor averages, so the part is first halved as needed.
    halvings = max(round(-math.log2(abs(np.linalg.det(linear))) / 2 - 0.2), 0)
    step = 2**halvings
    (left, top), (right, bottom) = np.maximum([seen.min(1) - 2 * step, seen.max(1) + 3 * step], 0).astype(int)
    part = image[top:bottom, left:right]
    if min(part.shape[:2]) < step:
        return np.zeros((height, width, 3), np.uint8)
    for _ in range(halvings):
        rows, columns = part.shape[0] // 2, part.shape[1] // 2
        part = np.asarray(cv2.resize(part[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA))
    # OpenCV counts from pixels' centres, boxes from their corners.
    matrix = np.column_stack([linear * step, shift + linear @ (left + step / 2, top + step / 2) - 0.5])
    return np.asarray(cv2.warpAffine(part, matrix, (width, height), flags=cv2.INTER_LINEAR))


def recolour(image: Image, rng: np.random.Generator) -> Image:
    """Another sensor, season and light: hue, saturation, balance, contrast, brightness and sharpness."""
    turn = rng.uniform(-math.pi, math.pi) if rng.random() < 0.12 else rng.normal(0, 0.15)
    hue = np.eye(3) + math.sin(turn) * _AROUND_GREY + (1 - math.cos(turn)) * _AROUND_GREY @ _AROUND_GREY
    saturation = 0.0 if rng.random() < 0.06 else log_uniform(rng, 0.55, 1.5)
    mix = (saturation * np.eye(3) + (1 - saturation) * _LUMA) @ hue
    gain, contrast = log_uniform(rng, 0.7, 1.45) * rng.normal(1, 0.03, (3, 1)), log_uniform(rng, 0.7, 1.35)
    result = cv2.transform(image, gain * np.column_stack([contrast * mix, np.full(3, 100 * (1 - contrast))]))
    if rng.random() < 0.3:
        # Warping blurs a little, so sharpening is as needed as blurring.
        amount = rng.uniform(-1.0, 1.0)
        result = cv2.addWeighted(result, 1 + amount, cv2.GaussianBlur(result, (3, 3), 0), -amount, 0)
    return np.asarray(result)
