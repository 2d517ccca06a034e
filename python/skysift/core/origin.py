"""The image that detections belong to, and where it lies on the map."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from skysift.core.boxes import Floats, Image


@dataclass(frozen=True)
class Georeference:
    """Where an image's pixels lie on the map."""

    crs: str
    """As WKT."""
    transform: tuple[float, ...]
    """a, b, c, d, e, f: pixel (x, y) is at (a x + b y + c, d x + e y + f)."""

    def to_map(self, points: Floats) -> Floats:
        matrix = np.array(self.transform, np.float64).reshape(2, 3)
        return points @ matrix[:, :2].T + matrix[:, 2]


@dataclass(frozen=True, eq=False)
class Origin:
    """The image that detections were made in."""

    image: Path | Image = field(repr=False)
    width: int
    height: int
    bands: tuple[int, ...] | None = None
    georeference: Georeference | None = None
    gsd: float | None = None
    """Metres a pixel on the ground, where the file or the user gave it."""
    zoom: float = 1.0
    """How much the image was enlarged for the network. Boxes are in the image's own pixels whatever it is."""
    frame: int | None = None
    """Counted from 0, where the image is a frame of a video."""
