"""A drawn airfield, tank farm, tennis club and anchorage: a scene for trying skysift without a real image."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import ArrayLike

from skysift.core.boxes import Image

WIDTH, HEIGHT = 1024, 768
_ZOOM = 2  # drawn larger, then shrunk, for smooth edges
_SUN = np.array([4.0, 3.0])  # how far shadows fall, in pixels

Colour = tuple[int, int, int]
# One side of each outline, nose or bow toward +x, for an object of length 1.
_PLANE = [(0.5, 0), (0.44, 0.045), (0.13, 0.05), (-0.14, 0.46), (-0.2, 0.46), (-0.06, 0.16), (-0.06, 0.05)]
_PLANE += [(-0.36, 0.035), (-0.47, 0.18), (-0.51, 0.18), (-0.47, 0.02), (-0.5, 0)]
_HULL = [(0.5, 0), (0.46, 0.05), (0.38, 0.085), (-0.46, 0.085), (-0.5, 0.05)]


class _Pen:
    """Draws in the frame of one object: `length` pixels to the unit, turned by `angle`, centred on (x, y)."""

    def __init__(self, canvas: Image, x: float, y: float, length: float = 1, angle: float = 0) -> None:
        self._canvas, self._centre = canvas, np.array([x, y])
        self._axes = length * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])

    def _pixels(self, points: ArrayLike, shift: ArrayLike = 0) -> np.ndarray:
        return np.rint((np.asarray(points) @ self._axes + self._centre + np.asarray(shift)) * _ZOOM).astype(np.int32)

    def fill(self, points: ArrayLike, colour: Colour, shadow: float = 0) -> None:
        if shadow:
            cv2.fillPoly(self._canvas, [self._pixels(points, shadow * _SUN)], (48, 50, 54), cv2.LINE_AA)
        cv2.fillPoly(self._canvas, [self._pixels(points)], colour, cv2.LINE_AA)

    def outline(self, points: ArrayLike, colour: Colour) -> None:
        cv2.polylines(self._canvas, [self._pixels(points)], True, colour, 1, cv2.LINE_AA)


def _rectangle(left: float, top: float, right: float, bottom: float) -> list[tuple[float, float]]:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _mirrored(side: list[tuple[float, float]]) -> list[tuple[float, float]]:
    return side + [(x, -y) for x, y in reversed(side)]


def _plane(pen: _Pen) -> None:
    for y in (-0.17, 0.17):
        pen.fill(_rectangle(0.02, y - 0.025, 0.16, y + 0.025), (205, 207, 212), shadow=0.5)
    pen.fill(_mirrored(_PLANE), (208, 210, 214), shadow=1)
    pen.fill(_mirrored([(0.5, 0), (0.44, 0.042), (-0.3, 0.042), (-0.5, 0)]), (246, 246, 248))


def _tank(pen: _Pen) -> None:
    turn = np.linspace(0, 2 * np.pi, 40)
    circle = np.column_stack([np.cos(turn), np.sin(turn)]) / 2
    pen.fill(circle, (232, 230, 224), shadow=1.3)
    pen.outline(0.9 * circle, (200, 198, 192))


def _court(pen: _Pen) -> None:
    pen.fill(_rectangle(-0.72, -0.36, 0.72, 0.36), (92, 122, 98))
    pen.fill(_rectangle(-0.5, -0.23, 0.5, 0.23), (74, 92, 130))
    for half_length, half_width in ((0.5, 0.23), (0.5, 0.17), (0.27, 0.17), (0.27, 0), (0, 0.26)):
        pen.outline(_rectangle(-half_length, -half_width, half_length, half_width), (215, 220, 220))


def _ship(pen: _Pen) -> None:
    pen.fill(_mirrored(_HULL), (158, 92, 78), shadow=0.4)
    for x in np.linspace(-0.26, 0.26, 5):
        pen.fill(_rectangle(x - 0.045, -0.05, x + 0.045, 0.05), (186, 128, 112))
    pen.fill(_rectangle(-0.44, -0.07, -0.35, 0.07), (236, 234, 228), shadow=0.3)


def draw_scene(width: int = WIDTH, height: int = HEIGHT) -> Image:
    """Always the same scene, in RGB: 5 planes, 6 storage tanks, 3 tennis courts and 3 ships."""
    rng = np.random.default_rng(0)
    canvas = np.full((HEIGHT * _ZOOM, WIDTH * _ZOOM, 3), (86, 98, 70), np.uint8)
    ground = _Pen(canvas, 0, 0)
    ground.fill([(760, 0), (WIDTH, 0), (WIDTH, HEIGHT), (690, HEIGHT), (735, 400)], (38, 66, 78))
    ground.fill(_rectangle(30, 40, 680, 330), (146, 143, 138))
    ground.fill(_rectangle(50, 440, 310, 660), (150, 140, 122))
    for index in range(5):
        _plane(_Pen(canvas, 105 + 125 * index, 150 + 70 * (index % 2), 72 + 4 * index, 1.1 + 0.45 * index))
    for index in range(6):
        _tank(_Pen(canvas, 108 + 70 * (index % 3), 512 + 72 * (index // 3), 46))
    for index in range(3):
        _court(_Pen(canvas, 450 + 50 * index, 535 + 15 * index, 74, 1.86))
    for index in range(3):
        _ship(_Pen(canvas, 900 - 25 * index, 140 + 240 * index, 86 + 10 * index, 0.7 + 0.9 * index))

    scene = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32)
    for grain, strength in ((48, 3.0), (7, 1.5), (1, 2.0)):  # pixels, grey levels
        noise = rng.normal(0, strength, (height // grain + 1, width // grain + 1)).astype(np.float32)
        scene += cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)[..., None]
    return scene.clip(0, 255).astype(np.uint8)
