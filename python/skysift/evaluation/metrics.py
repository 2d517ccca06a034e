"""Every figure for one set of results against one labelled set. Each is worked out when first asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skysift.core.boxes import Floats, Integers
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset
from skysift.errors import InputError, OptionError
from skysift.evaluation import confusion, matching
from skysift.evaluation.curves import COCO_RECALLS, VOC07_RECALLS, Curve
from skysift.evaluation.matching import Pairs
from skysift.evaluation.results import Results, find_classes

COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class Rules:
    task: int = 1
    """DOTA's: 1 scores the boxes as they are, and 2 the upright boxes around them."""
    score: float = 0.25
    """The threshold for precision, recall, F1, AMC, the miss rate and the confusion matrix. No AP depends on it."""
    classes: Sequence[str] | None = None
    """Score only these."""
    count_difficult: bool = False
    """Score difficult objects like any others, as DOTA 1.5 and 2.0 do."""

    def __post_init__(self) -> None:
        if self.task not in (1, 2):
            raise OptionError(f"task must be 1 or 2, not {self.task}")
        if not 0 <= self.score <= 1:
            raise OptionError(f"score must be from 0 to 1, not {self.score}")


def scored_part(dataset: Dataset, detected: Sequence[str], rules: Rules) -> Dataset:
    """The labels as `rules` count them. Refuses a set on which a detector of those classes can have no score."""
    if rules.classes is not None:
        ids = find_classes(rules.classes, dataset.classes)
        if (ids < 0).any():
            wrong = rules.classes[int(ids.argmin())]
            raise OptionError(f"{dataset} has no class {wrong!r}; its classes are {', '.join(dataset.classes)}")
        kept = tuple(dataset.classes[index] for index in np.unique(ids))
        dataset = replace(dataset, scenes=[s.take(np.isin(s.names, kept)) for s in dataset.scenes], declared=kept)
    if rules.count_difficult:
        dataset = replace(dataset, scenes=[replace(s, difficult=np.zeros_like(s.difficult)) for s in dataset.scenes])
    if dataset.objects.difficult.all():
        raise InputError(f"{dataset} has no labelled object to score against")
    if (find_classes(detected, dataset.classes) < 0).all():
        theirs, ours = ", ".join(dataset.classes), ", ".join(detected)
        raise InputError(f"none of the classes of {dataset} ({theirs}) is among those detected ({ours})")
    return dataset


class Evaluation:
    """Figures are from 0 to 1. Those by class cover the classes that have an object that is not difficult."""

    def __init__(self, results: Results, dataset: Dataset, rules: Rules | None = None) -> None:
        self.rules = rules or Rules()
        self.dataset = scored_part(dataset, results.class_names, self.rules)
        self.objects, classes = self.dataset.objects, self.dataset.classes
        # A class that the set does not label may be anywhere in it, so its detections are neither right nor wrong.
        self.results = results.in_terms_of(classes).best_first()
        counts = np.bincount(self.objects.class_ids[~self.objects.difficult], minlength=len(classes))
        self.counts = {name: int(count) for name, count in zip(classes, counts, strict=True) if count}
        known = {classes[index] for index in find_classes(results.class_names, classes) if index >= 0}
        self.unknown_classes = [name for name in self.counts if name not in known]
        """Those with labels that the detector does not have. Their AP is 0."""

    @cached_property
    def matches(self) -> Integers:
        """For each of `results`, by the devkit's rule: an index into `objects`, or FALSE or SET_ASIDE."""
        pairs = self._within_classes(self._devkit_pairs)
        return matching.match_voc(pairs, self.objects.difficult, len(self.results.scores))

    @cached_property
    def matches_at_score(self) -> Integers:
        """`matches`, with the detections below the threshold set aside."""
        return np.where(self.results.scores >= self.rules.score, self.matches, matching.SET_ASIDE)

    @cached_property
    def curves(self) -> dict[str, Curve]:
        return self._curves(self.matches)

    @cached_property
    def ap50(self) -> dict[str, float]:
        """VOC07's 11-point AP."""
        return {name: curve.sampled_ap(VOC07_RECALLS) for name, curve in self.curves.items()}

    @property
    def map50(self) -> float:
        return float(np.mean(list(self.ap50.values())))

    @cached_property
    def coco_ap(self) -> dict[str, Floats]:
        """COCO's 101-point AP at each of `COCO_THRESHOLDS`."""
        pairs, count = self._within_classes(self._pairs), len(self.results.scores)
        matchings = matching.match_coco(pairs, self.objects.difficult, count, COCO_THRESHOLDS)
        table = [[curve.sampled_ap(COCO_RECALLS) for curve in self._curves(m).values()] for m in matchings]
        return dict(zip(self.counts, np.transpose(table), strict=True))

    @cached_property
    def amc(self) -> dict[str, float | None]:
        """The lowest score of a correct detection in an image, averaged over the images that have one."""
        amc: dict[str, float | None] = {}
        for name, rows in self._rows_by_class.items():
            worst_first = rows[self.matches_at_score[rows] >= 0][::-1]
            lowest = self.results.scores[worst_first[matching.firsts(self.results.scene_ids[worst_first])]]
            amc[name] = float(lowest.mean()) if len(lowest) else None
        return amc

    @cached_property
    def confusion_matrix(self) -> Integers:
        return confusion.confusion_matrix(self._devkit_pairs, self.matches_at_score, self.results, self.objects)

    @cached_property
    def class_ranks(self) -> Floats:
        return confusion.class_ranks(self._devkit_pairs, self.results, self.objects)

    def _curves(self, matches: Integers) -> dict[str, Curve]:
        by_class = self._rows_by_class.items()
        return {name: Curve(self.results.scores[rows], matches[rows], self.counts[name]) for name, rows in by_class}

    @cached_property
    def _rows_by_class(self) -> dict[str, Integers]:
        classes, order = self.dataset.classes, np.argsort(self.results.class_ids, kind="stable")
        groups = np.split(order, np.searchsorted(self.results.class_ids[order], range(1, len(classes))))
        return {name: rows for name, rows in zip(classes, groups, strict=True) if name in self.counts}

    @cached_property
    def _pairs(self) -> Pairs:
        """With exact overlaps."""
        shapes = self.results.corners, self.objects.corners
        return self._find_pairs(*(s if self.rules.task == 1 else quads.upright(quads.extents(s)) for s in shapes))

    @cached_property
    def _devkit_pairs(self) -> Pairs:
        """For Task 2 the devkit cuts labels down to whole numbers, and counts a box's last row and column as in it."""
        if self.rules.task == 1:
            return self._pairs
        extents = quads.extents(self.results.corners), np.trunc(quads.extents(self.objects.corners))
        return self._find_pairs(*(quads.upright(np.add(extent, (0, 0, 1, 1))) for extent in extents))

    def _find_pairs(self, found: Floats, labelled: Floats) -> Pairs:
        return matching.find_pairs(found, self.results.scene_ids, labelled, self.objects.scene_ids)

    def _within_classes(self, pairs: Pairs) -> Pairs:
        return pairs.take(self.results.class_ids[pairs.detections] == self.objects.class_ids[pairs.objects])

    def summary(self) -> dict[str, Any]:
        """All the figures as plain data: those over all classes, then the same for each under `classes`."""
        classes = {name: self._class_summary(name) for name in self.counts}

        def mean(key: str) -> float | None:
            values = [figures[key] for figures in classes.values() if figures[key] is not None]
            return float(np.mean(values)) if values else None

        ranks = self.class_ranks
        return {
            "map50": self.map50,
            "ap50": self.ap50,
            "ap50_std": float(np.std(list(self.ap50.values()))),
            **{f"m{key}": mean(key) for key in ("ap50_all_points", "ap50_95", "ap75")},
            **self._at_thresholds(Curve(self.results.scores, self.matches, sum(self.counts.values()))),
            "amc": mean("amc"),
            **{f"top{k}_error": float(np.mean(ranks > k)) if len(ranks) else None for k in (1, 5)},
            "task": self.rules.task,
            "score": self.rules.score,
            "images": len(self.dataset.scenes),
            "classes": classes,
        }

    def _class_summary(self, name: str) -> dict[str, Any]:
        return {
            "ap50": self.ap50[name],
            "ap50_all_points": self.curves[name].all_point_ap(),
            "ap50_95": float(self.coco_ap[name].mean()),
            "ap75": float(self.coco_ap[name][COCO_THRESHOLDS.tolist().index(0.75)]),
            **self._at_thresholds(self.curves[name]),
            "amc": self.amc[name],
        }

    def _at_thresholds(self, curve: Curve) -> dict[str, Any]:
        chosen, best = curve.at(self.rules.score), curve.best_score()
        return {
            "objects": curve.objects,
            **chosen,
            "miss_rate": 1 - chosen["recall"],
            "best": {"score": best, **curve.at(best)},
        }
