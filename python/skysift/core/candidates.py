"""What a back end finds in one tile."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skysift.core.boxes import Floats, Integers


class Candidates(NamedTuple):
    """Scored boxes: (N, 5), (N,) and (N,)."""

    boxes: Floats
    scores: Floats
    class_ids: Integers

    def take(self, rows: np.ndarray) -> Candidates:
        return Candidates(self.boxes[rows], self.scores[rows], self.class_ids[rows])
