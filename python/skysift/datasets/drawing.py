"""Labels drawn on their image."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from skysift.core.boxes import Floats, Integers, from_corners
from skysift.core.detections import Detections
from skysift.core.files import write_atomically
from skysift.datasets.dataset import LabelledImage
from skysift.reporting.colours import Colour
from skysift.reporting.picture import to_picture


def draw(labelled: LabelledImage, corners: Floats, kinds: Integers, legend: Mapping[str, Colour], output: Path) -> None:
    """Writes a picture with the rectangle around each of (N, 4, 2) corners. `kinds` are indexes into `legend`."""
    with labelled.open() as scene:
        boxes = Detections(from_corners(corners), np.ones(len(kinds)), kinds, tuple(legend), scene.origin)
    write_atomically(output, to_picture(boxes, output.suffix, list(legend.values())))
