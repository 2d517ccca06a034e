"""Which detection found which object. Detections come best first, so a lower index is a better one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skysift import ops
from skysift.core.boxes import Floats, Integers
from skysift.datasets import quads

MIN_IOU = 0.1
"""The least overlap that any rule may ask for."""
COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)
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
    """All the pairs of (N, 4, 2) detections and (M, 4, 2) labels, of any classes, that some rule could match."""
    detections, objects, shared = ops.intersections(found, found_scenes, labelled, labelled_scenes)
    return _pairs(detections, objects, shared, quads.areas(found)[detections], quads.areas(labelled)[objects])


def find_enclosing_pairs(found: Floats, found_scenes: Integers, labelled: Floats, labelled_scenes: Integers) -> Pairs:
    """Like `find_pairs`, where an upright label is only the box that encloses its object.

    What encloses the object in a slanted detection depends on its shape. A bus reaches the detection's corners, a
    plane only the middles of its sides, and a round tank lies between. So each edge of the detection's upright box may
    be anywhere from the one to the other, and is put where it is nearest to the label's. The two agree for an upright
    detection.
    """
    outer, inner = quads.extents(found), quads.extents((found + np.roll(found, 1, axis=1)) / 2)
    upright = quads.are_upright(labelled)
    rows, others = np.flatnonzero(upright), np.flatnonzero(~upright)

    detections, objects, _ = ops.intersections(
        quads.upright(outer), found_scenes, labelled[rows], labelled_scenes[rows]
    )
    labels = quads.extents(labelled[rows[objects]])
    boxes = labels.clip(np.minimum(outer, inner)[detections], np.maximum(outer, inner)[detections])
    shared = np.hstack([np.maximum(boxes, labels)[:, :2], np.minimum(boxes, labels)[:, 2:]])
    enclosing = _pairs(detections, rows[objects], _areas(shared), _areas(boxes), _areas(labels))

    exact = find_pairs(found, found_scenes, labelled[others], labelled_scenes[others])
    exact = exact._replace(objects=others[exact.objects])
    return _in_order(Pairs._make(map(np.concatenate, zip(enclosing, exact, strict=True))))


def _areas(extents: Floats) -> Floats:
    return (extents[:, 2:] - extents[:, :2]).clip(0).prod(1)


def _pairs(detections: Integers, objects: Integers, shared: Floats, own: Floats, theirs: Floats) -> Pairs:
    """From each pair's shared area, the detection's and the object's."""
    with np.errstate(divide="ignore", invalid="ignore"):  # rounding can give a flat box a sliver of overlap
        iou, cover = shared / (own + theirs - shared), shared / own
    # Boxes on whole pixels often overlap by exactly a threshold, and the last digit must not decide those.
    pairs = Pairs(detections, objects, iou.round(10), cover.round(10))
    return _in_order(pairs.take((pairs.cover >= MIN_IOU) & (own > 0)))


def _in_order(pairs: Pairs) -> Pairs:
    return pairs.take(np.lexsort((pairs.objects, -pairs.iou, pairs.detections)))


def rows_by_id(ids: Integers, count: int) -> list[Integers]:
    """For each id from 0 to `count` - 1, the rows that have it, in order."""
    return np.split(np.argsort(ids, kind="stable"), np.cumsum(np.bincount(ids, minlength=count))[:-1])


def firsts(values: Integers) -> Integers:
    """Where each different value first occurs."""
    return np.unique(values, return_index=True)[1]


def match_voc(pairs: Pairs, difficult: NDArray[np.bool_], count: int) -> Integers:
    """The DOTA devkit's rule, given the pairs that match: a detection has one try, at the object it overlaps most."""
    tries = pairs.take(firsts(pairs.detections))
    winners = tries.take(firsts(tries.objects))
    matches = np.full(count, FALSE)
    matches[winners.detections] = winners.objects
    matches[tries.detections[difficult[tries.objects]]] = SET_ASIDE
    return matches


def match_coco(pairs: Pairs, difficult: NDArray[np.bool_], count: int) -> list[Integers]:
    """COCO's rule, at each threshold: a detection takes the best object still free. Difficult objects are crowds."""
    pairs = pairs.take(np.lexsort((-pairs.objects, -pairs.iou, pairs.detections)))  # in a tie, COCO takes the last
    in_crowd = difficult[pairs.objects]
    matchings: list[Integers] = []
    for threshold in COCO_THRESHOLDS:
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
