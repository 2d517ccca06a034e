"""Mistakes of class, as opposed to mistakes of place."""

from __future__ import annotations

import numpy as np

from skysift.core.boxes import Floats, Integers
from skysift.datasets.dataset import Objects
from skysift.evaluation.matching import FALSE, Pairs, firsts, one_to_one
from skysift.evaluation.results import Results


def missed_objects(matches: Integers, objects: Objects) -> np.ndarray:
    """Which objects are neither difficult nor found."""
    missed = ~objects.difficult
    missed[matches[matches >= 0]] = False
    return missed


def confusion_matrix(pairs: Pairs, matches: Integers, results: Results, objects: Objects) -> Integers:
    """Counts by labelled class (rows) and detected class (columns). The last row and column stand for nothing there.

    The diagonal is the correct detections. A false one on a missed object of another class pairs up with it.
    """
    missed, false = missed_objects(matches, objects), matches == FALSE
    other_class = results.class_ids[pairs.detections] != objects.class_ids[pairs.objects]
    swaps = one_to_one(pairs.take(other_class & false[pairs.detections] & missed[pairs.objects]))
    missed[swaps.objects], false[swaps.detections] = False, False
    matrix = np.zeros((len(results.class_names) + 1,) * 2, np.int64)
    correct = results.class_ids[matches >= 0]
    np.add.at(matrix, (correct, correct), 1)
    np.add.at(matrix, (objects.class_ids[swaps.objects], results.class_ids[swaps.detections]), 1)
    np.add.at(matrix, (objects.class_ids[missed], -1), 1)
    np.add.at(matrix, (-1, results.class_ids[false]), 1)
    return matrix


def class_ranks(pairs: Pairs, results: Results, objects: Objects) -> Floats:
    """For each object with a detection of any class on it, where its own class ranks: 1 is first, infinity absent.

    A detection has one class, so classes are ranked by the best score that each has on the object.
    """
    pairs = pairs.take(~objects.difficult[pairs.objects])
    pairs = pairs.take(firsts(pairs.objects * len(results.class_names) + results.class_ids[pairs.detections]))
    pairs = pairs.take(np.lexsort((pairs.detections, pairs.objects)))
    _, starts, groups = np.unique(pairs.objects, return_index=True, return_inverse=True)
    right = np.flatnonzero(results.class_ids[pairs.detections] == objects.class_ids[pairs.objects])
    ranks = np.full(len(starts), np.inf)
    ranks[groups[right]] = right - starts[groups[right]] + 1
    return ranks
