"""What a back end finds in one tile."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skysift.core.boxes import Floats, Integers


class Candidates(NamedTuple):
    """(N, 5) boxes with N scores and class ids, unchecked. The pipeline makes `Detections` of them."""

    boxes: Floats
    scores: Floats
    class_ids: Integers

    def take(self, rows: np.ndarray) -> Candidates:
        return Candidates(self.boxes[rows], self.scores[rows], self.class_ids[rows])


NOTHING = Candidates(np.empty((0, 5), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))
