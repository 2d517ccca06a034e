"""Which detection found which object. Detections come best first, so a lower index is a better one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skysift import ops
from skysift.core.boxes import Floats, Integers
from skysift.datasets import quads

MATCH_IOU = 0.5
FALSE, SET_ASIDE = -1, -2
"""A matching gives each detection the index of the object that it found, or one of these."""


class Pairs(NamedTuple):
    """Detections and objects that overlap, by detection and then by falling IoU."""

    detections: Integers
    objects: Integers
    iou: Floats
    cover: Floats
    """The share of the detection that lies in the object."""

    def take(self, rows: np.ndarray) -> Pairs:
        return Pairs(self.detections[rows], self.objects[rows], self.iou[rows], self.cover[rows])


def find_pairs(found: Floats, found_scenes: Integers, labelled: Floats, labelled_scenes: Integers) -> Pairs:
    """Of any classes, all the pairs in a scene that some rule could match: half the detection is in the object."""
    detections, objects, shared = ops.intersections(found, found_scenes, labelled, labelled_scenes)
    own = quads.areas(found)[detections]
    with np.errstate(divide="ignore", invalid="ignore"):  # rounding can give a flat box a sliver of overlap
        ratios = shared / (own + quads.areas(labelled)[objects] - shared), shared / own
    # Boxes on whole pixels often overlap by exactly a threshold, and the last digit must not decide those.
    pairs = Pairs(detections, objects, ratios[0].round(10), ratios[1].round(10))
    pairs = pairs.take((pairs.cover >= MATCH_IOU) & (own > 0))
    return pairs.take(np.lexsort((pairs.objects, -pairs.iou, pairs.detections)))


def firsts(values: Integers) -> Integers:
    """Where each different value first occurs."""
    return np.unique(values, return_index=True)[1]


def match_voc(pairs: Pairs, difficult: NDArray[np.bool_], count: int) -> Integers:
    """The DOTA devkit's rule: a detection has one try, at the object it overlaps most, and needs an IoU above 0.5."""
    pairs = pairs.take(pairs.iou > MATCH_IOU)
    tries = pairs.take(firsts(pairs.detections))
    winners = tries.take(firsts(tries.objects))
    matches = np.full(count, FALSE)
    matches[winners.detections] = winners.objects
    matches[tries.detections[difficult[tries.objects]]] = SET_ASIDE
    return matches


def match_coco(pairs: Pairs, difficult: NDArray[np.bool_], count: int, thresholds: Floats) -> list[Integers]:
    """COCO's rule, at each threshold: a detection takes the best object still free. Difficult objects are crowds."""
    pairs = pairs.take(np.lexsort((-pairs.objects, -pairs.iou, pairs.detections)))  # in a tie, COCO takes the last
    in_crowd = difficult[pairs.objects]
    matchings: list[Integers] = []
    for threshold in thresholds:
        matches = np.full(count, FALSE, np.int32)
        matches[pairs.detections[in_crowd & (pairs.cover >= threshold)]] = SET_ASIDE
        winners = one_to_one(pairs.take(~in_crowd & (pairs.iou >= threshold)))
        matches[winners.detections] = winners.objects
        matchings.append(matches)
    return matchings


def one_to_one(pairs: Pairs) -> Pairs:
    """In order, each pair whose detection and object are both still free."""
    kept, taken, last = [], set(), -1
    for row, (detection, target) in enumerate(zip(pairs.detections.tolist(), pairs.objects.tolist(), strict=True)):
        if detection != last and target not in taken:
            kept.append(row)
            taken.add(target)
            last = detection
    return pairs.take(np.array(kept, np.int64))
