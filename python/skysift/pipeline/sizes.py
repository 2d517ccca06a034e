"""What a model knows of its classes' sizes, in pixels and in metres, as arrays with a row for each class."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from skysift.core.boxes import Floats, Integers
from skysift.core.manifest import Manifest

UNKNOWN = (1e-9, np.inf)
EDGE_OF_RANGE = 2.0
"""A network does less well within this factor of the shortest length that it learnt, and within its root of the
longest. The factor is smaller for a narrow range."""
CLEAR_PX = 16
"""Two cells of the finest head. Any length that was learnt is seen well enough from here."""


class ClassSizes:
    """Ranges are (classes, 2) arrays of a low and a high value. Pixels are those of the network's input.

    Attributes:
        has_lengths: Whether the model says at which lengths it learnt the class.
        learnt_px: Those lengths. Without them, any length that fits the model's tile.
        good_px: The part of that range in which the class is seen well.
        enough_px: The length from which enlarging an image is not worth its cost.
        best_px: The middle of the range.
        length_m, width_m: The sizes that are possible on the ground.
        typical_m: The usual length, or NaN.
    """

    def __init__(self, manifest: Manifest) -> None:
        profiles = manifest.class_profiles()
        self.has_lengths = np.array([profile.length_px is not None for profile in profiles])
        self.learnt_px = np.array([profile.length_px or (UNKNOWN[0], manifest.tile) for profile in profiles], float)
        self.length_m = np.array([profile.length_m or UNKNOWN for profile in profiles], float)
        self.width_m = np.array([profile.width_m or UNKNOWN for profile in profiles], float)
        self.typical_m = np.array([profile.typical_length_m or np.nan for profile in profiles])
        shortest, longest = self.learnt_px.T
        edge = np.where(self.has_lengths, np.minimum((longest / shortest) ** 0.25, EDGE_OF_RANGE), 1)
        self.good_px = np.column_stack([shortest * edge, longest / np.sqrt(edge)])
        self.enough_px = np.maximum(shortest, np.minimum(self.good_px[:, 0], CLEAR_PX))
        self.best_px = np.sqrt(shortest * longest)
        self.has_metres = self.has_lengths & np.isfinite(self.typical_m)

    def misfit(self, class_ids: Integers, lengths_px: Floats) -> Floats:
        """How far each length is from being seen well, as a factor of 1 or more."""
        low, high = self.enough_px[class_ids], self.good_px[class_ids, 1]
        return np.maximum(np.maximum(low / np.maximum(lengths_px, UNKNOWN[0]), lengths_px / high), 1)

    def are_possible(self, class_ids: Integers, sides_m: Floats, tolerance: float) -> np.ndarray:
        """Which of (N, 2) lengths and widths their classes can have, give or take the factor `tolerance`."""
        limits = np.stack([self.length_m[class_ids], self.width_m[class_ids]], 1)  # (N, side, low and high)
        return np.all((sides_m * tolerance >= limits[..., 0]) & (sides_m / tolerance <= limits[..., 1]), axis=1)


sizes_of = lru_cache(maxsize=16)(ClassSizes)
