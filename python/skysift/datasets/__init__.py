"""Labelled data."""

from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.datasets.disjoint import require_disjoint
from skysift.datasets.load import load_dataset, load_splits

__all__ = ["Dataset", "LabelledImage", "load_dataset", "load_splits", "require_disjoint"]
