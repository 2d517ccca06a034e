"""What is scored, and how."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from skysift.datasets.classes import check_class_map, class_key, find_classes, rename_classes
from skysift.datasets.dataset import Dataset
from skysift.errors import InputError, OptionError
from skysift.evaluation.matching import MIN_IOU


@dataclass(frozen=True)
class Rules:
    """The choices of an evaluation.

    Raises:
        OptionError: `task`, `score` or `iou` is out of its range.
    """

    task: int | None = None
    """DOTA's: 1 scores the boxes as they are, and 2 the upright boxes around them. None is Task 1, except that the
    labels of an upright set are taken to state only the box that encloses each object."""
    score: float | None = None
    """The threshold for precision, recall, F1, AMC, the miss rate and the confusion matrix. No AP depends on it.
    None is the model's default for each class."""
    classes: Sequence[str] | None = None
    """Score only these, by their names after `class_map`."""
    count_difficult: bool = False
    """Score difficult objects like any others, as DOTA 1.5 and 2.0 do."""
    class_map: Mapping[str, str] = field(default_factory=dict)
    """New names for labelled or detected classes, such as `{"car": "vehicle", "bus": "vehicle"}`."""
    iou: float = 0.5
    """The overlap that a match must exceed, in every figure but COCO's. `ap50` and `map50` keep their names."""

    def __post_init__(self) -> None:
        if self.task not in (None, 1, 2):
            raise OptionError(f"task must be 1 or 2, not {self.task}")
        if self.score is not None and not 0 <= self.score <= 1:
            raise OptionError(f"score must be from 0 to 1, not {self.score}")
        if not MIN_IOU <= self.iou < 1:
            raise OptionError(f"iou must be at least {MIN_IOU} and below 1, not {self.iou}")


def scored_part(dataset: Dataset, detected: Sequence[str], rules: Rules) -> Dataset:
    """The labels as `rules` count them, for a detector of the classes `detected`.

    Raises:
        OptionError: The rules name a class that does not exist.
        InputError: The set has nothing that such a detector could find.
    """
    if rules.class_map:
        check_class_map(rules.class_map, [*dataset.classes, *detected])
        dataset, detected = dataset.renamed(rules.class_map), rename_classes(detected, rules.class_map)
    if len(set(map(class_key, detected))) == len(set(detected)):  # else the detector tells such spellings apart
        dataset = dataset.with_one_spelling()
    if rules.classes is not None:
        ids = find_classes(rules.classes, dataset.classes)
        if (ids < 0).any():
            wrong = rules.classes[int(ids.argmin())]
            raise OptionError(f"{dataset} has no class {wrong!r}; its classes are {', '.join(dataset.classes)}")
        kept = tuple(dataset.classes[index] for index in np.unique(ids))
        dataset = replace(dataset, scenes=[s.take(np.isin(s.names, kept)) for s in dataset.scenes], declared=kept)
    if rules.count_difficult:
        dataset = replace(dataset, scenes=[replace(s, difficult=~s.covers(s.corners)) for s in dataset.scenes])
    if dataset.objects.difficult.all():
        raise InputError(f"{dataset} has no labelled object to score against")
    if (find_classes(detected, dataset.classes) < 0).all():
        theirs, ours = ", ".join(dataset.classes), ", ".join(dict.fromkeys(detected))
        raise InputError(
            f"none of the classes of {dataset} ({theirs}) is among those detected ({ours}): "
            "pair them, as in --map car,bus=vehicle"
        )
    return dataset
