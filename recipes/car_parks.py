"""Draws full car parks from labelled vehicles. The real sets have few cars that stand side by side."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from skysift.core.boxes import bounds, to_corners
from skysift.datasets import Dataset
from skysift.datasets.dataset import Label, LabelledImage
from skysift.training.augment import recolour, warp
from skysift.training.sources import UPRIGHT_RADIANS

GSD = 0.12
SIDE = 352
MARGIN = 3
"""Pixels of its own ground, and so of its shadow, that a vehicle takes along."""
CAR_LENGTH = 6 / GSD
FLEET_SHARE = 0.1
"""Of the car parks, those that hold copies of one bus or truck, nose to tail."""
DARK_SHARE = 0.2
USUAL_CAR_METRES = 4.6
SLENDER = 2.0
MAX_SCENES = 400
"""Of each set, to take vehicles from."""


def draw_car_parks(datasets: Sequence[Dataset], grounds: Sequence[Dataset], folder: Path, count: int) -> Dataset:
    """Vehicles from `datasets`, parked on parts of `grounds` that hold no labelled object."""
    rng = np.random.default_rng(0)
    by_set = [
        [chip for scene in dataset.scenes[:: len(dataset.scenes) // MAX_SCENES + 1] for chip in _chips(scene)]
        for dataset in datasets
    ]
    cars = [[chip for chip in chips if len(chip) < CAR_LENGTH] for chips in by_set]
    long_ones = [chip for chips in by_set for chip in chips if len(chip) >= CAR_LENGTH]
    folder.mkdir(parents=True, exist_ok=True)
    scenes = []
    for index in range(count):
        pools = [[long_ones[rng.integers(len(long_ones))]]] if rng.random() < FLEET_SHARE else cars
        image, boxes = _car_park(pools, _surroundings(grounds, rng), rng)
        cv2.imwrite(str(path := folder / f"{index}.jpg"), image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 96))])
        scenes.append(LabelledImage.of(path, [Label(corners, "vehicle") for corners in to_corners(boxes)]))
    return Dataset(folder, scenes)


def _turn(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _chips(scene: LabelledImage) -> list[np.ndarray]:
    """Each whole vehicle at `GSD`, with its long axis down the chip."""
    image, chips = cv2.imread(str(scene.image)), []
    sides = np.sort(scene.boxes[:, 2:4])
    inside = ((scene.corners > 2) & (scene.corners < np.subtract(image.shape[1::-1], 2))).all((1, 2))
    # An upright label is the vehicle's own box only if it is as slender as one.
    fits = (np.abs(scene.boxes[:, 4]) > UPRIGHT_RADIANS) | (sides[:, 1] > SLENDER * sides[:, 0])
    chosen = (scene.names == "vehicle") & ~scene.difficult & inside & fits
    for cx, cy, w, h, angle in scene.boxes[chosen]:
        zoom = (scene.gsd or USUAL_CAR_METRES / np.median(sides[chosen, 1])) / GSD
        linear = zoom * _turn((w > h) * np.pi / 2 - angle)
        size = np.round(np.sort([w, h]) * zoom).astype(int) + 2 * MARGIN
        chips.append(warp(image, linear, size / 2 - linear @ (cx, cy), *size))
    return chips


def _asphalt(rng: np.random.Generator) -> np.ndarray:
    ground = np.full((SIDE, SIDE, 3), rng.uniform(50, 185) + rng.normal(0, 4, 3), np.float32)
    for cells in (4, 24, 100, SIDE):  # stains, patches and grain
        ground += cv2.resize(rng.normal(0, rng.uniform(1, 6), (cells, cells)), (SIDE, SIDE))[..., None]
    return ground


def _surroundings(datasets: Sequence[Dataset], rng: np.random.Generator) -> np.ndarray:
    """Real ground with no labelled object, so that cars are also seen beside roofs and trees."""
    scenes = datasets[rng.integers(len(datasets))].scenes
    while True:
        scene = scenes[rng.integers(len(scenes))]
        image, extents = cv2.imread(str(scene.image)), bounds(scene.boxes)
        image = cv2.resize(image, np.maximum(image.shape[1::-1], SIDE).tolist())
        for left, top in (rng.random((20, 2)) * np.subtract(image.shape[1::-1], SIDE)).astype(int):
            inside = (extents[:, 2:] > (left, top)).all(1) & (extents[:, :2] < (left + SIDE, top + SIDE)).all(1)
            if not inside.any():
                return recolour(image[top : top + SIDE, left : left + SIDE], rng).astype(np.float32)


def _car_park(
    pools: list[list[np.ndarray]], ground: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    asphalt, bays = _asphalt(rng), []
    occupancy, gap, slant = rng.uniform(0.3, 1.0), rng.uniform(-1, 7), rng.choice([0, 0, 0.5, -0.5])
    paint, shadow = asphalt.mean() + rng.uniform(-10, 90), rng.normal(0, 3, 2)
    y, verge = 0.0, rng.choice([0, 4, 12, 40])
    for row in range(SIDE):
        chips = [pool[rng.integers(len(pool))] for pool in (pools[i] for i in rng.integers(len(pools), size=40))]
        depth, x = np.percentile([len(chip) for chip in chips], 90) - MARGIN, 30.0
        aisle = rng.uniform(0, 60) if row and row % 2 == 0 else 0
        y += depth + aisle if row else depth / 2 + 10
        if y > SIDE - depth / 2:
            break
        if verge:
            paved = np.s_[max(int(y - depth / 2 - verge), 0) : int(y + depth / 2 + verge)]
            ground[paved] = asphalt[paved]
        for chip in chips:
            width = (chip.shape[1] - 2 * MARGIN + 2 + gap) / np.cos(slant)
            if x + width > SIDE - 30:
                break
            ends = (np.array([[0, -depth], [0, depth]]) / 2 @ _turn(slant).T + (x, y)).astype(int)
            cv2.line(ground, *ends.tolist(), (float(paint),) * 3)
            if rng.random() < occupancy:
                bays.append((chip, x + width / 2, y + rng.normal(0, 1.5), slant + rng.normal(0, 0.03)))
            x += width
    boxes = np.array([(x, y, c.shape[1] - 2 * MARGIN, len(c) - 2 * MARGIN, angle) for c, x, y, angle in bays])
    boxes = boxes.reshape(-1, 5)
    shade = cv2.fillPoly(np.zeros((SIDE, SIDE), np.float32), (to_corners(boxes) + shadow).astype(np.int32), 1)
    ground *= 1 - rng.uniform(0, 0.65) * cv2.GaussianBlur(shade, (0, 0), 1.2)[..., None]
    for chip, x, y, angle in bays:
        gloom = rng.uniform(0.35, 0.7) if rng.random() < DARK_SHARE else 1
        _paste(ground, np.float32(gloom) * recolour(chip, rng), (x, y), angle + np.pi * rng.integers(2))
    ground *= np.exp(rng.normal(0, 0.12) * np.array([-1, 0, 1]))  # warm or cold light
    return ground.clip(0, 255).astype(np.uint8), boxes


def _paste(ground: np.ndarray, chip: np.ndarray, centre: tuple[float, float], angle: float) -> None:
    """Through a soft mask with round corners."""
    mask = np.zeros(chip.shape[:2], np.float32)
    mask[MARGIN:-MARGIN, MARGIN:-MARGIN] = 1
    mask = (3 * cv2.GaussianBlur(mask, (0, 0), 2.0) - 0.8).clip(0, 1)[..., None]
    middle = (np.array(chip.shape[1::-1]) - 1) / 2
    matrix = np.column_stack([_turn(angle), np.subtract(centre, 0.5) - _turn(angle) @ middle])
    layer = cv2.warpAffine(np.dstack([chip * mask, mask]), matrix, (SIDE, SIDE))
    ground *= 1 - layer[..., 3:]
    ground += layer[..., :3]
