"""Keeping part of the training data back, to measure the model on when no validation set is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from skysift.datasets.dataset import Dataset, LabelledImage

SHARE = 0.125
MAX_IMAGES = 150
MIN_OBJECTS = 40
"""A smaller set needs all its objects to learn from, and a slice of it would measure nothing."""
_FAR = 1e7  # pixels, beyond any image


def hold_out(datasets: Sequence[Dataset]) -> tuple[list[Dataset], Dataset | None]:
    """The sets to train on, and about an eighth of them to measure on, unless they are too small.

    Only sets that label the same classes as the largest give a slice: elsewhere, a right box could count as false.
    """
    largest = max(datasets, key=lambda dataset: len(dataset.objects.difficult))
    pairs = [_sliced(each) if set(each.classes) == set(largest.classes) else (each, None) for each in datasets]
    held = [scene for _, part in pairs if part for scene in part.scenes]
    return [kept for kept, _ in pairs], replace(largest, scenes=held, declared=largest.classes) if held else None


def _sliced(dataset: Dataset) -> tuple[Dataset, Dataset | None]:
    """Of many images, every eighth is held out. Of a few large ones, the right-hand strip of each is."""
    if (~dataset.objects.difficult).sum() < MIN_OBJECTS:
        return dataset, None
    photos: dict[str, list[LabelledImage]] = {}  # tiles and copies of one photo stay on one side
    for name, scene in zip(dataset.photo_names, dataset.scenes, strict=True):
        photos.setdefault(name, []).append(scene)
    # Photos with objects come first, so that the slice gets its share of them.
    with_objects = [scenes for scenes in photos.values() if any(len(scene.names) for scene in scenes)]
    ordered = with_objects + [scenes for scenes in photos.values() if not any(len(scene.names) for scene in scenes)]
    step = max(round(1 / SHARE), min(len(dataset.scenes) // MAX_IMAGES, len(with_objects)))
    if len(with_objects) >= step:
        held = [scene for scenes in ordered[step // 2 :: step] for scene in scenes]
        kept = [scene for index, scenes in enumerate(ordered) if index % step != step // 2 for scene in scenes]
    elif len(photos) < len(dataset.scenes):  # a strip of one copy may show in another, so a whole photo goes
        held = min(with_objects, key=len) if len(with_objects) > 1 else []
        kept = [scene for scenes in ordered if scenes is not held for scene in scenes]
    else:
        kept, held = (list(part) for part in zip(*map(_split, dataset.scenes), strict=True))
        held = [scene for scene in held if len(scene.names)]
    training, validation = (replace(dataset, scenes=part, declared=dataset.classes) for part in (kept, held))
    return (training, validation) if held and not validation.objects.difficult.all() else (dataset, None)


def _split(scene: LabelledImage) -> tuple[LabelledImage, LabelledImage]:
    """The left part, and the strip at the right that holds `SHARE` of the objects."""
    x = np.quantile(scene.boxes[:, 0], 1 - SHARE) if len(scene.names) else _FAR
    left, right = shapely.box(-_FAR, -_FAR, x, _FAR), shapely.box(x, -_FAR, _FAR, _FAR)
    if scene.region is not None:
        left, right = left & scene.region, right & scene.region
    is_held = scene.boxes[:, 0] > x
    ignored = replace(scene, difficult=scene.difficult | is_held, region=left)
    return ignored, replace(scene.take(is_held), region=right)
