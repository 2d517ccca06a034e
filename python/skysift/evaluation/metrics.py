"""Every figure for one set of results against one labelled set. Each is worked out when first asked for."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skysift.core.boxes import Floats, Integers
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset
from skysift.evaluation import confusion, matching
from skysift.evaluation.curves import COCO_RECALLS, VOC07_RECALLS, Curve
from skysift.evaluation.matching import FALSE, SET_ASIDE, Pairs
from skysift.evaluation.results import DEFAULT_SCORE, Results
from skysift.evaluation.rules import Rules, scored_part
from skysift.evaluation.summary import summarise


class Evaluation:
    """Figures are from 0 to 1. Those by class cover the classes that have an object that is not difficult.

    Raises:
        OptionError: The rules name a class that does not exist.
        InputError: The set has nothing that these results could have found.
    """

    def __init__(self, results: Results, dataset: Dataset, rules: Rules | None = None) -> None:
        self.rules = rules or Rules()
        self.upright_labels = self.rules.task is None and dataset.upright
        """Whether labels are taken to state only the box that encloses each object."""
        self.dataset = scored_part(dataset, results.class_names, self.rules)
        self.objects, classes = self.dataset.objects, self.dataset.classes
        counts = np.bincount(self.objects.class_ids[~self.objects.difficult], minlength=len(classes))
        self.counts = {name: int(count) for name, count in zip(classes, counts, strict=True) if count}

        ids = results.class_ids_in(classes, self.rules.class_map)
        self.unknown_classes = [name for index, name in enumerate(classes) if counts[index] and index not in ids]
        """Those with labels that the detector does not have. Their AP is 0."""
        defaults = results.default_scores if self.rules.score is None else ()
        score = DEFAULT_SCORE if self.rules.score is None else self.rules.score
        thresholds = np.array(defaults or [score] * len(ids))
        self.scores = {classes[i]: float(thresholds[ids == i].min()) for i in np.unique(ids[ids >= 0])}
        """The threshold of each class that the detector has; the lowest, where several are mapped to one."""

        # A class that the set does not label may be anywhere in it, so its detections are neither right nor wrong.
        results = results.take(ids[results.class_ids] >= 0).best_first()
        self.confident = results.scores >= thresholds[results.class_ids]
        """Which of `results` reach their threshold."""
        self.results = replace(results, class_ids=ids[results.class_ids], class_names=classes, default_scores=())

    @cached_property
    def matches(self) -> Integers:
        """For each of `results`, by the devkit's rule: an index into `objects`, or FALSE or SET_ASIDE."""
        pairs = self._within_classes(self._devkit_pairs)
        return self._within_regions(matching.match_voc(pairs, self.objects.difficult, len(self.results.scores)))

    @cached_property
    def matches_at_score(self) -> Integers:
        """`matches`, with the detections below their threshold set aside."""
        return np.where(self.confident, self.matches, SET_ASIDE)

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """Precision against recall, at an IoU above `rules.iou`."""
        return self._curves(self.matches)

    @cached_property
    def ap50(self) -> dict[str, float]:
        """VOC07's 11-point AP."""
        return {name: curve.sampled_ap(VOC07_RECALLS) for name, curve in self.curves.items()}

    @property
    def map50(self) -> float:
        """The mean of `ap50`."""
        return float(np.mean(list(self.ap50.values())))

    @cached_property
    def at_score(self) -> dict[str, dict[str, float]]:
        """Each class's precision, recall and F1 at its threshold."""
        return {name: curve.at(0) for name, curve in self._curves(self.matches_at_score).items()}

    @property
    def f1(self) -> dict[str, float]:
        """F1 at `rules.score`, or else at the model's default scores."""
        return {name: figures["f1"] for name, figures in self.at_score.items()}

    @property
    def mean_f1(self) -> float:
        """The mean of `f1`."""
        return float(np.mean(list(self.f1.values())))

    @cached_property
    def best_scores(self) -> dict[str, float]:
        """For each class that was ever found, the middle of the range of thresholds that give its best F1."""
        return {name: curve.safest_score() for name, curve in self.curves.items() if curve.hits.any()}

    @cached_property
    def coco_ap(self) -> dict[str, Floats]:
        """COCO's 101-point AP at each of `matching.COCO_THRESHOLDS`."""
        pairs, count = self._within_classes(self._pairs), len(self.results.scores)
        matchings = map(self._within_regions, matching.match_coco(pairs, self.objects.difficult, count))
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
        """Counts by labelled class (rows) and detected class (columns). The last of each stands for nothing there."""
        return confusion.confusion_matrix(self._devkit_pairs, self.matches_at_score, self.results, self.objects)

    @cached_property
    def class_ranks(self) -> Floats:
        """For each object with a detection on it, where its own class ranks: 1 is first, and infinity absent."""
        return confusion.class_ranks(self._devkit_pairs, self.results, self.objects)

    def summary(self) -> dict[str, Any]:
        """All the figures as plain data: those over all classes, then the same for each under `classes`."""
        return summarise(self)

    def _curves(self, matches: Integers) -> dict[str, Curve]:
        by_class = self._rows_by_class.items()
        return {name: Curve(self.results.scores[rows], matches[rows], self.counts[name]) for name, rows in by_class}

    @cached_property
    def _rows_by_class(self) -> dict[str, Integers]:
        groups = matching.rows_by_id(self.results.class_ids, len(self.dataset.classes))
        return {name: rows for name, rows in zip(self.dataset.classes, groups, strict=True) if name in self.counts}

    @cached_property
    def _pairs(self) -> Pairs:
        """With exact overlaps."""
        found, labelled = self.results.corners, self.objects.corners
        if self.rules.task == 2:
            found, labelled = quads.upright(quads.extents(found)), quads.upright(quads.extents(labelled))
        find = matching.find_enclosing_pairs if self.upright_labels else matching.find_pairs
        return find(found, self.results.scene_ids, labelled, self.objects.scene_ids)

    @cached_property
    def _devkit_pairs(self) -> Pairs:
        """Those that overlap by more than `rules.iou`, as the devkit measures it."""
        if self.rules.task == 2:  # it cuts labels down to whole numbers, and counts a box's last row and column
            extents = quads.extents(self.results.corners), np.trunc(quads.extents(self.objects.corners))
            found, labelled = (quads.upright(np.add(extent, (0, 0, 1, 1))) for extent in extents)
            pairs = matching.find_pairs(found, self.results.scene_ids, labelled, self.objects.scene_ids)
        else:
            pairs = self._pairs
        return pairs.take(pairs.iou > self.rules.iou)

    def _within_classes(self, pairs: Pairs) -> Pairs:
        return pairs.take(self.results.class_ids[pairs.detections] == self.objects.class_ids[pairs.objects])

    def _within_regions(self, matches: Integers) -> Integers:
        """A detection on unlabelled ground is not false. It can still find an object at the region's edge."""
        return np.where((matches == FALSE) & ~self._on_labelled_ground, SET_ASIDE, matches)

    @cached_property
    def _on_labelled_ground(self) -> NDArray[np.bool_]:
        covered, scenes = np.ones(len(self.results.scores), bool), self.dataset.scenes
        if any(scene.region for scene in scenes):
            for scene, rows in zip(scenes, matching.rows_by_id(self.results.scene_ids, len(scenes)), strict=True):
                covered[rows] = scene.covers(self.results.corners[rows])
        return covered
