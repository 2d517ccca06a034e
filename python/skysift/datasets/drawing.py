"""Labels drawn on their image."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from skysift.core.boxes import Floats, Integers, from_corners
from skysift.core.detections import Detections
from skysift.core.origin import Origin
from skysift.imagery.scene import image_size


def draw(image: Path, corners: Floats, kinds: Integers, legend: tuple[str, ...], output: Path, bands=None) -> None:
    """The rectangle around each quadrilateral, in a colour for each kind. `kinds` indexes `legend`."""
    origin = Origin(image, *image_size(image), bands and tuple(bands))
    Detections(from_corners(corners), np.ones(len(kinds)), kinds, legend, origin).save(output)
