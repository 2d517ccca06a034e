"""Detections over a whole set, from a model or from files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skysift.core.boxes import Floats, Integers
from skysift.datasets.dataset import Dataset, class_key
from skysift.detector import Detector

MIN_SCORE = 0.01


@dataclass(frozen=True, eq=False)
class Results:
    """N detections."""

    corners: Floats
    """(N, 4, 2) pixels."""
    scores: Floats
    scene_ids: Integers
    """(N,) indexes the set's scenes."""
    class_ids: Integers
    """(N,) indexes `class_names`."""
    class_names: tuple[str, ...]

    def take(self, rows: np.ndarray) -> Results:
        return Results(
            self.corners[rows], self.scores[rows], self.scene_ids[rows], self.class_ids[rows], self.class_names
        )

    def best_first(self) -> Results:
        """Equal scores keep their order. The devkit's own sort is not stable, and differs between processors."""
        return self.take(np.argsort(-self.scores, kind="stable"))

    def in_terms_of(self, classes: Sequence[str]) -> Results:
        """Only the detections of `classes`, with ids that index those."""
        ids = find_classes(self.class_names, classes)[self.class_ids]
        return replace(self.take(ids >= 0), class_ids=ids[ids >= 0], class_names=tuple(classes))


def find_classes(names: Sequence[str], classes: Sequence[str]) -> Integers:
    """The index in `classes` of each name, or -1. The same spelling wins over one that is only alike."""
    exact = {name: index for index, name in enumerate(classes)}
    alike = {class_key(name): index for name, index in exact.items()}
    return np.array([exact.get(name, alike.get(class_key(name), -1)) for name in names], np.int64)


def detect_all(
    detector: Detector, dataset: Dataset, progress: Callable[[float], None] = lambda _: None, **options: Any
) -> Results:
    """Run the detector on each whole scene, down to `MIN_SCORE`. `options` are those of `Detector.stream`."""
    parts = []
    for scene_id, found in enumerate(detector.stream([scene.image for scene in dataset.scenes], MIN_SCORE, **options)):
        parts.append((found.corners, found.scores, np.full(len(found), scene_id), found.class_ids))
        progress((scene_id + 1) / len(dataset.scenes))
    corners, scores, scene_ids, class_ids = map(np.concatenate, zip(*parts, strict=True))
    return Results(corners, scores.astype(np.float64), scene_ids, class_ids, tuple(detector.class_names))
