"""Training images: squares packed with crops, each cut to suit the object that it was drawn for.

A car gets a small crop and a running track most of the square, so every batch has one shape
and few pixels go to empty ground.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely
import torch
from torch import Tensor

from skysift.core.boxes import Floats, bounds, half_axes, to_corners
from skysift.training import augment
from skysift.training.corpus import Corpus, Spot
from skysift.training.degrade import degrade
from skysift.training.processes import CPU_BATCH_SIZE
from skysift.training.recipe import Recipe
from skysift.training.sources import Source

IGNORE_STRIDE = 8
"""Pixels for each cell of `Batch.ignored`."""
CONTEXT = 56
"""Pixels of surroundings that a crop adds to its object's extent."""
BACKGROUND_SHARE = 0.5
"""The share of crops that are placed anywhere in any scene, and not on an object."""
TAUGHT_VISIBILITY, IGNORED_VISIBILITY = 0.65, 0.25
"""An object cut by its crop is taught whole down to the first share, then ignored, and then is background."""
MIN_TAUGHT_LENGTH, MIN_IGNORED_LENGTH = 5.0, 3.5
"""Likewise for an object that is shrunk to fewer pixels than it was labelled at."""
MIN_DEGRADED_LENGTH = 8.0
"""The pixels of a coarser sensor that an object keeps along its length."""
AXIAL_ASPECT = 1.1
"""An axial object's box is narrowed until it is this much longer than wide, so that its long side is its axis."""

_STEPS = np.linspace(-0.8, 0.8, 5)
_PROBES = np.stack(np.meshgrid(_STEPS, _STEPS), -1).reshape(-1, 2)  # points spread over a box, in half axes


class Batch(NamedTuple):
    images: Tensor
    """(B, side, side, 3) uint8."""
    ignored: Tensor
    """(B, side / 8, side / 8, classes): where a class must not be taught as background."""
    boxes: Tensor
    """(G, 5)."""
    slack: Tensor
    """(G,), as `Source.slack`."""
    is_axial: Tensor
    class_ids: Tensor
    image_ids: Tensor

    def to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


@dataclass(frozen=True)
class _View:
    """A way of looking at a scene."""

    spot: Spot
    linear: Floats
    extent: Floats
    """Width and height of the object in the view."""


class _Space(NamedTuple):
    """A free rectangle of the mosaic. Both are x, y in pixels, and multiples of `IGNORE_STRIDE`."""

    origin: np.ndarray
    size: np.ndarray


class MosaicSampler(torch.utils.data.Dataset[Batch]):
    """`sampler[step]` is that step's batch. It depends on the seed and the step alone, so a run can resume."""

    def __init__(self, corpus: Corpus, recipe: Recipe, seed: int) -> None:
        self.corpus, self.recipe, self.seed = corpus, recipe, seed
        self.side, self.batch_size = recipe.side, recipe.batch_size or CPU_BATCH_SIZE

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.seed, step])
        cells = self.side // IGNORE_STRIDE
        images = np.zeros((self.batch_size, self.side, self.side, 3), np.uint8)
        ignored = np.zeros((self.batch_size, cells, cells, self.corpus.class_count), bool)
        min_crops, first = self.recipe.min_crops, step * self.batch_size
        labels = [
            self._fill(images[i], ignored[i], min_crops[(first + i) % len(min_crops)], rng) for i in range(len(images))
        ]
        rows = np.concatenate(labels, dtype=np.float32)
        image_ids = np.repeat(np.arange(self.batch_size), [len(part) for part in labels])
        arrays = images, ignored, rows[:, :5].copy(), rows[:, 5].copy(), rows[:, 6] > 0, rows[:, 7].astype(np.int64)
        return Batch(*map(torch.from_numpy, (*arrays, image_ids)))

    def _fill(self, image: np.ndarray, ignored: np.ndarray, min_crop: int, rng: np.random.Generator) -> Floats:
        """Pack one mosaic, and return its labels: (N, 8) box, slack, whether axial, and class."""
        # The largest of a few goes first, or large objects would seldom find room.
        waiting = sorted((self._draw(rng) for _ in range(3)), key=lambda view: view.extent.max())
        spaces = [_Space(np.zeros(2, int), np.full(2, self.side))]
        labels: list[Floats] = []
        while spaces:
            space = spaces.pop()
            view = waiting.pop() if waiting else self._draw(rng)
            while labels and (view.extent > 1.15 * space.size).any():
                view = self._draw(rng)
            crop, rest = _carve(space, view.extent, min_crop, rng)
            spaces += rest
            labels.append(self._paste(view, crop, image, ignored, rng))
        return np.concatenate(labels)

    def _view(self, spot: Spot, rng: np.random.Generator) -> Floats:
        return augment.random_linear_map(rng, spot.zoom, spot.source.any_angle, self.recipe.level_share)

    def _draw(self, rng: np.random.Generator) -> _View:
        spot, index, set_id = self.corpus.draw_object(rng)
        linear = self._view(spot, rng)
        extent = 2 * np.abs(half_axes(spot.source.boxes[index : index + 1])[0] @ linear.T).sum(0)
        shrink = min(1.0, 1.15 * self.side / max(extent.max(), 1.0))  # an object larger than the mosaic is still taught
        if rng.random() >= BACKGROUND_SHARE:
            return _View(spot, linear * shrink, extent * shrink)
        # Ground gets the crop that the object would have had. If only running tracks had large crops,
        # the network would call any large unbroken patch a running track.
        spot = self.corpus.draw_ground(set_id, spot.zoom * shrink, rng)
        return _View(spot, self._view(spot, rng), extent * shrink)

    def _paste(
        self, view: _View, crop: _Space, image: np.ndarray, ignored: np.ndarray, rng: np.random.Generator
    ) -> Floats:
        source, (width, height) = view.spot.source, crop.size
        leeway = np.maximum(crop.size - view.extent, 0) / 2 + 0.1 * view.extent
        shift = crop.size / 2 + rng.uniform(-leeway, leeway) - view.linear @ view.spot.focus
        boxes = augment.map_boxes(source.boxes, source.is_round, view.linear, shift)
        axial = source.is_axial
        boxes[axial, 3] = np.minimum(boxes[axial, 3], boxes[axial, 2] / AXIAL_ASPECT)
        taught, doubtful = _taught_and_doubtful(boxes, source, crop.size)

        pixels = augment.recolour(augment.warp(source.image.pixels(), view.linear, shift, width, height), rng)
        if rng.random() < self.recipe.degraded_share:
            length = np.median(boxes[taught, 2]) if taught.any() else np.inf
            pixels = degrade(pixels, rng, length / MIN_DEGRADED_LENGTH / max(view.spot.zoom, 1))
        _part(image, crop, 1)[:] = pixels

        mask = _part(ignored, crop, IGNORE_STRIDE)
        mask |= source.unlabelled
        if source.region is not None:
            centres = (np.moveaxis(np.indices(mask.shape[:2])[::-1], 0, -1) + 0.5) * IGNORE_STRIDE
            x, y = np.moveaxis((centres - shift) @ np.linalg.inv(view.linear).T, -1, 0)
            mask[~shapely.contains_xy(source.region, x, y)] = True
        for class_id in np.unique(source.class_ids[doubtful]):
            covered = np.zeros(mask.shape[:2], np.uint8)
            for corners in to_corners(boxes[doubtful & (source.class_ids == class_id)]) // IGNORE_STRIDE:
                cv2.fillConvexPoly(covered, corners.astype(np.int32), 1)
            mask[..., class_id] |= covered > 0
        boxes[:, :2] += crop.origin
        return np.column_stack([boxes, source.slack, axial, source.class_ids])[taught]


def _taught_and_doubtful(boxes: Floats, source: Source, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of a source's objects, at `boxes` in a crop of `size`, are taught, and which are not even background."""
    extents, visibility = bounds(boxes), np.zeros(len(boxes))
    near = (extents[:, 2:] > 0).all(1) & (extents[:, :2] < size).all(1)
    probes = boxes[near, None, :2] + _PROBES @ half_axes(boxes[near])
    visibility[near] = ((probes >= 0) & (probes < size)).all(2).mean(1)
    length = np.where(boxes[:, 2] < 0.6 * source.boxes[:, 2], boxes[:, 2], np.inf)
    taught = (visibility >= TAUGHT_VISIBILITY) & (length >= MIN_TAUGHT_LENGTH) & ~source.difficult
    visible = near & (source.difficult | (visibility >= IGNORED_VISIBILITY)) & (length >= MIN_IGNORED_LENGTH)
    return taught, visible & ~taught


def _part(array: np.ndarray, space: _Space, stride: int) -> np.ndarray:
    (left, top), (right, bottom) = space.origin // stride, (space.origin + space.size) // stride
    return array[top:bottom, left:right]


def _carve(space: _Space, extent: Floats, least: int, rng: np.random.Generator) -> tuple[_Space, list[_Space]]:
    """Cut a crop for an object of `extent` from a random corner. Leftovers too narrow to use stay with the crop."""
    wanted = np.maximum(extent + CONTEXT, least) + rng.uniform(0, CONTEXT, 2)
    rest = []
    for axis in rng.permutation(2):
        length = int(wanted[axis]) // IGNORE_STRIDE * IGNORE_STRIDE
        spare = space.size[axis] - length
        if spare >= least:
            along = np.arange(2) == axis
            crop_at, spare_at = (0, length) if rng.random() < 0.5 else (spare, 0)
            rest.append(_Space(space.origin + along * spare_at, np.where(along, spare, space.size)))
            space = _Space(space.origin + along * crop_at, np.where(along, length, space.size))
    return space, rest
