"""Precision against recall, and the figures that are read from that curve."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from skysift.core.boxes import Floats, Integers
from skysift.evaluation.matching import SET_ASIDE

VOC07_RECALLS = np.arange(0, 1.1, 0.1)
"""Spelt as in the devkit, whose fourth is 0.30000000000000004: a recall of exactly 0.3 does not reach it."""
COCO_RECALLS = np.linspace(0, 1, 101)


class Curve:
    """Precision and recall after each detection, best first. `objects` is how many there were to find."""

    def __init__(self, scores: Floats, matches: Integers, objects: int) -> None:
        counted = matches != SET_ASIDE
        self.objects = objects
        self.scores = scores[counted]
        self.hits = np.cumsum(matches[counted] >= 0)
        self.recall = self.hits / objects
        self.precision = self.hits / np.arange(1, len(self.hits) + 1)

    @cached_property
    def _envelope(self) -> Floats:
        """The best precision at each point or beyond, and then 0 for recalls that are never reached."""
        return np.append(np.maximum.accumulate(self.precision[::-1])[::-1], 0)

    def sampled_ap(self, recalls: Floats) -> float:
        """The mean of the best precision at or beyond each of `recalls`."""
        return float(self._envelope[np.searchsorted(self.recall, recalls)].mean())

    def all_point_ap(self) -> float:
        """The area under the best precision at or beyond each recall."""
        return float(np.sum(np.diff(self.recall, prepend=0) * self._envelope[:-1]))

    def at(self, score: float) -> dict[str, float]:
        """The figures when detections below `score` are dropped. With none left, precision is 0."""
        kept = int(np.count_nonzero(self.scores >= score))
        hits = int(self.hits[kept - 1]) if kept else 0
        f1 = 2 * hits / (kept + self.objects)
        return {"precision": hits / max(kept, 1), "recall": hits / self.objects, "f1": f1}

    def best_score(self) -> float:
        """The highest threshold with the best F1."""
        ends = np.flatnonzero(np.diff(self.scores, append=-np.inf))  # a threshold cannot part equal scores
        f1 = 2 * self.hits[ends] / (ends + 1 + self.objects)
        return float(self.scores[ends[f1.argmax()]]) if len(ends) else 1.0

    def safest_score(self) -> float:
        """Halfway from `best_score` to the next lower score. F1 is the same, and there is a margin for other images."""
        best = self.best_score()
        return float(best + self.scores[self.scores < best].max(initial=0)) / 2
