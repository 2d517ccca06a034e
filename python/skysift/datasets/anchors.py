"""Anchor sizes by k-means with 1 - IoU as the distance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skysift.core.boxes import Floats
from skysift.datasets.dataset import Dataset
from skysift.datasets.stats import sides
from skysift.errors import InputError

MAX_SAMPLE = 10_000
"""Anchors are fitted to at most this many objects, and then scored on all."""
ROUNDS = 50
RESTARTS = 3


class Anchors(NamedTuple):
    sizes: Floats
    """(k, 2) short and long side in pixels, smallest first."""
    average_iou: float
    """Of each object with its closest anchor, when their centres and axes are the same."""


def anchor_curve(dataset: Dataset, most: int, seed: int = 0) -> list[Anchors]:
    """The anchors for each k from 1 to `most`, or to the number of different sizes if that is less."""
    sizes = sides(dataset.objects.corners[~dataset.objects.difficult]).round(3)
    sizes = sizes[sizes[:, 0] > 0]
    if not len(sizes):
        raise InputError(f"{dataset} has no labelled object to fit anchors to")
    rng = np.random.default_rng(seed)
    sample = rng.permutation(sizes)[:MAX_SAMPLE]
    curve, best = [], sample[:0]
    for k in range(1, min(most, len(np.unique(sample, axis=0))) + 1):
        # One start adds to the anchors for k - 1, so the curve never falls.
        starts = [_seeded(sample, known, k, rng) for known in (best, *[sample[:0]] * RESTARTS)]
        best = max((_refined(sample, start) for start in starts), key=lambda found: _average_iou(sample, found))
        curve.append(Anchors(best[best.prod(1).argsort()], _average_iou(sizes, best)))
    return curve


def _iou(sizes: Floats, anchors: Floats) -> Floats:
    """(k, N) IoU of each anchor with each size, when their centres and axes are the same."""
    shared = np.minimum(anchors[:, :1], sizes[:, 0]) * np.minimum(anchors[:, 1:], sizes[:, 1])
    return shared / (anchors[:, :1] * anchors[:, 1:] + sizes[:, 0] * sizes[:, 1] - shared)


def _average_iou(sizes: Floats, anchors: Floats) -> float:
    return float(_iou(sizes, anchors).max(0).mean())


def _seeded(sizes: Floats, anchors: Floats, k: int, rng: np.random.Generator) -> Floats:
    """k-means++: add sizes at random, favouring those far from the anchors so far, until there are k."""
    while len(anchors) < k:
        chance = (1 - _iou(sizes, anchors).max(0, initial=0)) ** 2
        anchors = np.vstack([anchors, rng.choice(sizes, p=chance / chance.sum())])
    return anchors


def _refined(sizes: Floats, anchors: Floats) -> Floats:
    """Move each anchor to the median of its objects, for as long as that helps."""
    overlaps = _iou(sizes, anchors)
    for _ in range(ROUNDS):
        nearest, moved = overlaps.argmax(0), anchors.copy()
        for index in np.unique(nearest):
            moved[index] = np.median(sizes[nearest == index], axis=0)
        after = _iou(sizes, moved)
        if after.max(0).mean() <= overlaps.max(0).mean():
            break
        anchors, overlaps = moved, after
    return anchors
