"""Labelled sets: reading, converting and describing them."""

from skysift.datasets.classes import check_class_map, class_key, parse_class_map
from skysift.datasets.dataset import Dataset, Label, LabelledImage
from skysift.datasets.disjoint import require_disjoint
from skysift.datasets.load import load_dataset, load_splits

__all__ = [
    "Dataset",
    "Label",
    "LabelledImage",
    "check_class_map",
    "class_key",
    "load_dataset",
    "load_splits",
    "parse_class_map",
    "require_disjoint",
]
