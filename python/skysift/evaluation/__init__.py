"""Scoring detections against labels."""

from __future__ import annotations

from typing import Any

from skysift.datasets.dataset import Dataset
from skysift.detector import Detector
from skysift.evaluation.metrics import Evaluation
from skysift.evaluation.results import Results, detect_all
from skysift.evaluation.rules import Rules, scored_part
from skysift.evaluation.submission import read_submission, write_submission

__all__ = [
    "Evaluation",
    "Results",
    "Rules",
    "detect_all",
    "evaluate",
    "read_submission",
    "scored_part",
    "write_submission",
]


def evaluate(detector: Detector, dataset: Dataset, rules: Rules | None = None, **options: Any) -> Evaluation:
    """Runs a detector on a labelled set, and scores it.

    Args:
        detector: The model to score.
        dataset: The images and their labels.
        rules: What is scored, and how.
        **options: Those of `detect_all`, such as `options=Options(...)` or `tile=512`.

    Raises:
        InputError: An image cannot be read, or the set has nothing that the model could find.
        OptionError: An option is out of range, or names a class that does not exist.
    """
    scored_part(dataset, detector.class_names, rules or Rules())  # refuse before the long part
    return Evaluation(detect_all(detector, dataset, **options), dataset, rules)
