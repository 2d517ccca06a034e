"""The training scenes, indexed so that any object or any patch of ground can be drawn at random."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from skysift.core.boxes import Floats, Image, Integers
from skysift.datasets.dataset import Dataset, class_key
from skysift.errors import InputError
from skysift.training.recipe import Recipe
from skysift.training.store import PixelStore

BALANCE = 0.2
"""Each class of each set is drawn in proportion to its count to this power: 0 is even, 1 is as labelled."""


@dataclass(frozen=True)
class Source:
    """A scene with N objects, ready to sample from."""

    image: Path
    boxes: Floats
    class_ids: Integers
    difficult: NDArray[np.bool_]
    is_round: NDArray[np.bool_]
    """(N,) objects, such as tanks, whose label is an upright square however they are turned."""
    any_angle: bool
    """False if some labels are upright boxes around oblong objects: those fit only after quarter turns."""
    unlabelled: NDArray[np.bool_]
    """(classes,) those that this scene's data set does not label, and so may show anywhere."""
    zooms: tuple[float, float]
    siblings: range
    """Indexes the corpus's sources that come from the same data set."""


def _upright_and_round_classes(dataset: Dataset) -> tuple[list[str], list[str]]:
    """Of the classes whose labels are all upright: the oblong ones, and the square ones."""
    boxes = np.concatenate([scene.boxes for scene in dataset.scenes])
    names = np.concatenate([scene.names for scene in dataset.scenes])
    oblong: list[str] = []
    square: list[str] = []
    for name in np.unique(names).tolist():
        _, _, w, h, angle = boxes[names == name].T
        if np.mean(np.abs(angle) < 0.01) > 0.95:
            (square if np.mean(np.abs(w - h) <= 0.2 * np.maximum(w, h)) > 0.85 else oblong).append(name)
    return oblong, square


class Corpus:
    def __init__(self, datasets: Sequence[Dataset], classes: Sequence[str], store: PixelStore, recipe: Recipe) -> None:
        self.class_count = len(classes)
        self.sources: list[Source] = []
        for dataset in datasets:
            self.sources += _sources(dataset, classes, recipe, len(self.sources))
        self._store = store

        taught = [np.flatnonzero(~source.difficult) for source in self.sources]
        self._objects = np.concatenate([np.column_stack([np.full_like(i, k), i]) for k, i in enumerate(taught)])
        if not len(self._objects):
            raise InputError(f"{', '.join(map(str, datasets))} has no labelled object to learn from")
        class_ids = np.concatenate([source.class_ids[i] for source, i in zip(self.sources, taught, strict=True)])
        sets = np.array([source.siblings.start for source in self.sources])[self._objects[:, 0]]
        _, groups, counts = np.unique(sets * len(classes) + class_ids, return_inverse=True, return_counts=True)
        emphasis = np.array([dict(recipe.emphasis).get(name, 1.0) for name in classes])
        self._cumulative_chance = np.cumsum(emphasis[class_ids] * counts[groups] ** (BALANCE - 1))

    def draw_object(self, rng: np.random.Generator) -> tuple[Source, int]:
        """A scene and the index of one of its objects, with rare classes favoured."""
        drawn = np.searchsorted(self._cumulative_chance, rng.random() * self._cumulative_chance[-1])
        scene, index = self._objects[drawn]
        return self.sources[scene], int(index)

    def draw_sibling(self, source: Source, rng: np.random.Generator) -> Source:
        """Any scene of the same set: a set's look must not tell the network that objects are near."""
        return self.sources[source.siblings[rng.integers(len(source.siblings))]]

    def pixels(self, source: Source) -> Image:
        return self._store[source.image]


def _zooms(gsd: float | None, recipe: Recipe) -> tuple[float, float]:
    if gsd is None or recipe.resolutions is None:
        return recipe.scales
    finest, coarsest = recipe.resolutions
    return gsd / coarsest, gsd / finest


def _sources(dataset: Dataset, classes: Sequence[str], recipe: Recipe, first: int) -> list[Source]:
    oblong, square = _upright_and_round_classes(dataset)
    ids = {class_key(name): index for index, name in enumerate(classes)}
    unlabelled = ~np.isin(list(ids), [class_key(name) for name in dataset.classes])
    sources = []
    for scene in dataset.scenes:
        has_area = scene.boxes[:, 2:4].min(1) > 1e-3
        names = scene.names[has_area]
        sources.append(
            Source(
                image=scene.image,
                boxes=scene.boxes[has_area],
                class_ids=np.array([ids[class_key(name)] for name in names.tolist()], np.int64),
                difficult=scene.difficult[has_area],
                is_round=np.isin(names, square),
                any_angle=not np.isin(names, oblong).any(),
                unlabelled=unlabelled,
                zooms=_zooms(scene.gsd, recipe),
                siblings=range(first, first + len(dataset.scenes)),
            )
        )
    return sources
