"""Training images: squares packed with crops, each cut to suit the object that it was drawn for.

A car gets a small crop and a running track most of the square, so every batch has one shape
and few pixels go to empty ground.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from skysift.core.boxes import Floats, bounds, half_axes, to_corners
from skysift.training import augment
from skysift.training.corpus import Corpus, Source
from skysift.training.recipe import Recipe

IGNORE_STRIDE = 8
"""Pixels for each cell of `Batch.ignored`."""
MIN_CROP = 128
CONTEXT = 56
"""Pixels of surroundings that a crop adds to its object's extent."""
BACKGROUND_SHARE = 0.5
"""The share of crops that are placed anywhere in any scene, and not on an object."""
TAUGHT_VISIBILITY, IGNORED_VISIBILITY = 0.65, 0.25
"""An object cut by its crop is taught whole down to the first share, then ignored, and then is background."""

_STEPS = np.linspace(-0.8, 0.8, 5)
_PROBES = np.stack(np.meshgrid(_STEPS, _STEPS), -1).reshape(-1, 2)  # points spread over a box, in half axes


class Batch(NamedTuple):
    images: Tensor
    """(B, side, side, 3) uint8."""
    ignored: Tensor
    """(B, side / 8, side / 8, classes): where a class must not be taught as background."""
    boxes: Tensor
    """(G, 5)."""
    class_ids: Tensor
    image_ids: Tensor

    def to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


@dataclass(frozen=True)
class _View:
    """A way of looking at a scene."""

    source: Source
    linear: Floats
    focus: Floats
    """x, y in the scene of the object, or of the patch of ground."""
    extent: Floats
    """Width and height of the object in the view."""


class _Space(NamedTuple):
    """A free rectangle of the mosaic. Both are x, y in pixels, and multiples of `IGNORE_STRIDE`."""

    origin: np.ndarray
    size: np.ndarray


class MosaicSampler(torch.utils.data.Dataset[Batch]):
    """`sampler[step]` is that step's batch. It depends on the seed and the step alone, so a run can resume."""

    def __init__(self, corpus: Corpus, recipe: Recipe, seed: int) -> None:
        self.corpus, self.seed = corpus, seed
        self.side, self.batch_size, self.level_share = recipe.side, recipe.batch_size, recipe.level_share

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.seed, step])
        cells = self.side // IGNORE_STRIDE
        images = np.zeros((self.batch_size, self.side, self.side, 3), np.uint8)
        ignored = np.zeros((self.batch_size, cells, cells, self.corpus.class_count), bool)
        labels = [self._fill(image, mask, rng) for image, mask in zip(images, ignored, strict=True)]
        rows = np.concatenate(labels)
        image_ids = np.repeat(np.arange(self.batch_size), [len(part) for part in labels])
        arrays = images, ignored, rows[:, :5].astype(np.float32), rows[:, 5].astype(np.int64), image_ids
        return Batch(*map(torch.from_numpy, arrays))

    def _fill(self, image: np.ndarray, ignored: np.ndarray, rng: np.random.Generator) -> Floats:
        """Pack one mosaic, and return its labels: (N, 6) box and class."""
        # The largest of a few goes first, or large objects would seldom find room.
        waiting = sorted((self._draw(rng) for _ in range(3)), key=lambda view: view.extent.max())
        spaces = [_Space(np.zeros(2, int), np.full(2, self.side))]
        labels: list[Floats] = []
        while spaces:
            space = spaces.pop()
            view = waiting.pop() if waiting else self._draw(rng)
            while labels and (view.extent > 1.15 * space.size).any():
                view = self._draw(rng)
            crop, rest = _carve(space, view.extent, rng)
            spaces += rest
            labels.append(self._paste(view, crop, image, ignored, rng))
        return np.concatenate(labels)

    def _look_at(self, source: Source, rng: np.random.Generator) -> Floats:
        return augment.random_linear_map(rng, source.zooms, source.any_angle, self.level_share)

    def _draw(self, rng: np.random.Generator) -> _View:
        source, index = self.corpus.draw_object(rng)
        linear = self._look_at(source, rng)
        extent = 2 * np.abs(half_axes(source.boxes[index : index + 1])[0] @ linear.T).sum(0)
        shrink = min(1.0, 1.15 * self.side / max(extent.max(), 1.0))  # an object larger than the mosaic is still taught
        if rng.random() >= BACKGROUND_SHARE:
            return _View(source, linear * shrink, source.boxes[index, :2], extent * shrink)
        # Ground gets the crop that the object would have had. If only running tracks had large crops,
        # the network would call any large unbroken patch a running track.
        source = self.corpus.draw_sibling(source, rng)
        focus = rng.random(2) * self.corpus.pixels(source).shape[1::-1]
        return _View(source, self._look_at(source, rng), focus, extent * shrink)

    def _paste(
        self, view: _View, crop: _Space, image: np.ndarray, ignored: np.ndarray, rng: np.random.Generator
    ) -> Floats:
        source, (width, height) = view.source, crop.size
        slack = np.maximum(crop.size - view.extent, 0) / 2 + 0.1 * view.extent
        shift = crop.size / 2 + rng.uniform(-slack, slack) - view.linear @ view.focus
        pixels = augment.warp(self.corpus.pixels(source), view.linear, shift, width, height)
        _part(image, crop, 1)[:] = augment.recolour(pixels, rng)

        boxes = augment.map_boxes(source.boxes, source.is_round, view.linear, shift)
        extents = bounds(boxes)
        near = (extents[:, 2:] > 0).all(1) & (extents[:, :2] < crop.size).all(1)
        boxes, class_ids, difficult = boxes[near], source.class_ids[near], source.difficult[near]
        probes = boxes[:, None, :2] + _PROBES @ half_axes(boxes)
        visibility = ((probes >= 0) & (probes < crop.size)).all(2).mean(1)
        taught = (visibility >= TAUGHT_VISIBILITY) & ~difficult
        doubtful = ~taught & (difficult | (visibility >= IGNORED_VISIBILITY))

        mask = _part(ignored, crop, IGNORE_STRIDE)
        mask |= source.unlabelled
        for corners, class_id in zip(to_corners(boxes[doubtful]), class_ids[doubtful], strict=True):
            covered = np.zeros(mask.shape[:2], np.uint8)
            cv2.fillConvexPoly(covered, np.floor(corners / IGNORE_STRIDE).astype(np.int32), 1)
            mask[..., class_id] |= covered > 0
        boxes[:, :2] += crop.origin
        return np.column_stack([boxes, class_ids])[taught]


def _part(array: np.ndarray, space: _Space, stride: int) -> np.ndarray:
    (left, top), (right, bottom) = space.origin // stride, (space.origin + space.size) // stride
    return array[top:bottom, left:right]


def _carve(space: _Space, extent: Floats, rng: np.random.Generator) -> tuple[_Space, list[_Space]]:
    """Cut a crop for an object of `extent` from a random corner. Leftovers too narrow to use stay with the crop."""
    wanted = np.maximum(extent + CONTEXT, MIN_CROP) + rng.uniform(0, CONTEXT, 2)
    rest = []
    for axis in rng.permutation(2):
        length = int(wanted[axis]) // IGNORE_STRIDE * IGNORE_STRIDE
        spare = space.size[axis] - length
        if spare >= MIN_CROP:
            along = np.arange(2) == axis
            crop_at, spare_at = (0, length) if rng.random() < 0.5 else (spare, 0)
            rest.append(_Space(space.origin + along * spare_at, np.where(along, spare, space.size)))
            space = _Space(space.origin + along * crop_at, np.where(along, length, space.size))
    return space, rest
