"""Labelled images as training reads them: what each label states, and what the absence of one means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from skysift.core.boxes import Floats, Integers, half_axes
from skysift.datasets.dataset import Dataset, LabelledImage, class_key
from skysift.training.recipe import Recipe
from skysift.training.store import PixelStore, StoredImage

UPRIGHT_RADIANS = 0.002


@dataclass(frozen=True)
class Sampling:
    """How one data set of several is used."""

    weight: float = 1.0
    """How often its objects are drawn, against other sets'."""
    ground_weight: float | None = None
    """How often it supplies plain ground for other sets. By default, 1 if it has no objects and otherwise 0."""
    label_slack: float | None = None
    """In place of the recipe's."""
    unlabelled: Sequence[str] | None = None
    """The classes that may show without a label. By default, those that the set does not name."""
    hard_negatives: Mapping[Path, Floats] = field(default_factory=dict)
    """By image, (N, 3) x, y and zoom at which a model found something that is not there."""


@dataclass(frozen=True)
class Source:
    """An image with N objects, ready to sample from."""

    image: StoredImage
    """All coordinates here are in its pixels."""
    region: shapely.Geometry | None
    """The part that is labelled, if not all is."""
    hard_negatives: Floats
    boxes: Floats
    """(N, 5), with `w` the long side, or the object's own axis where `is_axial`."""
    class_ids: Integers
    difficult: NDArray[np.bool_]
    is_round: NDArray[np.bool_]
    """(N,) objects, such as tanks, whose label is an upright square however they are turned."""
    is_axial: NDArray[np.bool_]
    """(N,) objects, such as planes, whose label's first side runs along their own axis."""
    slack: Floats
    """(N,) 0 where the label is the object's own box. Otherwise it only encloses the object, and its sides may be
    this many times as long as they need to be."""
    any_angle: bool
    """Whether views may be turned by more than whole quarters."""
    unlabelled: NDArray[np.bool_]
    """(classes,) those that this image's data set does not label, and so may show anywhere."""


def upright_and_round_classes(datasets: Sequence[Dataset]) -> tuple[set[str], set[str]]:
    """The keys of the classes that every set labels upright, and of those among them that are also square."""
    upright: dict[str, bool] = {}
    square: dict[str, bool] = {}
    for dataset in datasets:
        boxes = np.concatenate([scene.boxes for scene in dataset.scenes])
        names = np.concatenate([scene.names for scene in dataset.scenes])
        taught = ~np.concatenate([scene.difficult for scene in dataset.scenes])
        for name in np.unique(names[taught]).tolist():
            key, (_, _, w, h, angle) = class_key(name), boxes[taught & (names == name)].T
            upright[key] = upright.get(key, True) and np.mean(np.abs(angle) < 0.01) > 0.95
            square[key] = square.get(key, False) or np.mean(np.abs(w - h) <= 0.2 * np.maximum(w, h)) > 0.85
    return {key for key in upright if upright[key]}, {key for key in upright if upright[key] and square[key]}


def sources_of(
    datasets: Sequence[Dataset],
    samplings: Sequence[Sampling],
    classes: Sequence[str],
    store: PixelStore,
    recipe: Recipe,
    infers: bool,
) -> list[list[Source]]:
    """Each set's images, decoded into `store`.

    `infers` says whether the loss can learn an oriented box from the upright one around it. If not, upright labels
    are taught as they are, and so fit only after quarter turns.
    """
    upright, round_ = upright_and_round_classes(datasets)
    ids = {class_key(name): index for index, name in enumerate(classes)}
    is_upright, is_round = np.isin(list(ids), list(upright)), np.isin(list(ids), list(round_))
    is_axial = np.isin(list(ids), [*map(class_key, recipe.axial_classes)])

    def source(scene: LabelledImage, image: StoredImage, unlabelled: NDArray[np.bool_], sampling: Sampling) -> Source:
        region = scene.region and shapely.transform(scene.region, lambda points: points * image.scale)
        scene = replace(scene, corners=scene.corners * image.scale)
        scene = scene.take(scene.boxes[:, 2:4].min(1) > 1e-3)
        class_ids = np.array([ids[class_key(name)] for name in scene.names.tolist()], np.int64)
        encloses = (np.abs(scene.boxes[:, 4]) < UPRIGHT_RADIANS) & ~is_round[class_ids] & infers
        axial = is_axial[class_ids] & ~encloses
        return Source(
            image=image,
            region=region,
            hard_negatives=sampling.hard_negatives.get(scene.image, np.empty((0, 3))) * (*image.scale, 1),
            boxes=_with_main_axis_first(scene, axial),
            class_ids=class_ids,
            difficult=scene.difficult,
            is_round=is_round[class_ids],
            is_axial=axial,
            slack=np.where(encloses, sampling.label_slack or recipe.label_slack, 0.0),
            any_angle=infers or not (is_upright & ~is_round)[class_ids].any(),
            unlabelled=unlabelled,
        )

    sets = []
    for dataset, sampling in zip(datasets, samplings, strict=True):
        # A set that names no class at all is empty ground.
        unlabelled = ~np.isin(list(ids), [*map(class_key, dataset.classes or classes)])
        if sampling.unlabelled is not None:
            unlabelled = np.isin(list(ids), [*map(class_key, sampling.unlabelled)])
        pairs = zip(dataset.scenes, store.add(dataset.scenes), strict=True)
        sets.append([source(scene, image, unlabelled, sampling) for scene, image in pairs])
    return sets


def _with_main_axis_first(scene: LabelledImage, axial: NDArray[np.bool_]) -> Floats:
    """The same rectangles, with `w` as the label's first side where `axial`, and elsewhere as the long side."""
    boxes, first_side = scene.boxes.copy(), scene.corners[:, 1] - scene.corners[:, 0]
    along = np.abs(np.einsum("nax,nx->na", half_axes(boxes), first_side)) / boxes[:, 2:4]
    swap = np.where(axial, along[:, 1] > along[:, 0], boxes[:, 3] > boxes[:, 2])
    boxes[swap, 2:4] = boxes[swap, 3:1:-1]
    boxes[swap, 4] += np.pi / 2
    return boxes
