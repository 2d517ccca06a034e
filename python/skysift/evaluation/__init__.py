"""Scoring detections against labels."""

from __future__ import annotations

from typing import Any

from skysift.datasets.dataset import Dataset
from skysift.datasets.regions import within_zones
from skysift.detector import Detector
from skysift.evaluation.metrics import Evaluation
from skysift.evaluation.results import Results, detect_all
from skysift.evaluation.rules import Rules, scored_part
from skysift.evaluation.submission import read_submission, write_submission
from skysift.pipeline.options import Options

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


def evaluate(
    detector: Detector, dataset: Dataset, rules: Rules | None = None, *, options: Options | None = None, **changes: Any
) -> Evaluation:
    """Runs a detector on a labelled set, and scores it.

    Args:
        detector: The model to score.
        dataset: The images and their labels.
        rules: What is scored, and how.
        options: Detection's options. Their `zones` say which ground is labelled.
        **changes: Any field of `Options`, such as `tile=512`; or `progress`, as for `detect_all`.

    Raises:
        InputError: An image cannot be read, or the set has nothing that the model could find.
        OptionError: An option is out of range, or names a class that does not exist.
    """
    if zones := changes.get("zones") or (options and options.zones):
        dataset = within_zones(dataset, zones)
    scored_part(dataset, detector.class_names, rules or Rules())  # refuse before the long part
    return Evaluation(detect_all(detector, dataset, options=options, **changes), dataset, rules)
