"""Telling an image that was enlarged, and so has no detail at the size of its own pixels."""

from __future__ import annotations

import numpy as np

from skysift.core.window import Window
from skysift.imagery.scene import View
from skysift.pipeline.pyramid import Pyramid

MIN_OWN_ZOOM = 1 / 8
CELL, REACH = 64, 4  # px
SHARP_SHARE = 0.24
"""At the sharpest edge of a cell, brightness bends between neighbouring pixels by at least this share of what it does
over `REACH` pixels. Real images reach 0.3 to 1.4 somewhere, and images that were enlarged fourfold stay under 0.23."""
HALVED_SHARP_SHARE = 0.28
"""The same for a half of an image that is known to be enlarged, where less proof is needed."""
NOISE, MIN_CONTRAST = 8, 48  # grey levels of a second difference


def own_zoom(pyramid: Pyramid) -> float:
    """1, or less for an image that was enlarged: networks see things that are not there in its smooth blobs."""
    zoom = 1.0
    while zoom > MIN_OWN_ZOOM and is_oversampled(pyramid.view(zoom), SHARP_SHARE if zoom == 1 else HALVED_SHARP_SHARE):
        zoom /= 2
    return zoom


def is_oversampled(view: View, sharp_share: float = SHARP_SHARE) -> bool:
    """Whether the view has edges, and none of them is sharp. The first sharp one ends the search."""
    contrast = 0
    for top in range(0, view.height - 2 * REACH, CELL):
        green = view.read(Window(0, top, view.width, top + CELL + 2 * REACH))[..., 1].astype(np.int16)
        if green.shape[1] <= 2 * REACH:
            return False
        near, far = _bends(green, 1), _bends(green, REACH)
        if (near - NOISE > sharp_share * np.maximum(far, 2 * NOISE)).any():
            return False
        contrast = max(contrast, int(far.max()))
    return contrast >= MIN_CONTRAST


def _bends(strip: np.ndarray, step: int) -> np.ndarray:
    """The largest second difference over `step` pixels, across or down, in each cell of a strip."""
    height, width = strip.shape

    def moved(down: int, across: int) -> np.ndarray:
        return strip[REACH + down : height - REACH + down, REACH + across : width - REACH + across]

    twice = 2 * moved(0, 0)
    bends = np.maximum(abs(moved(step, 0) + moved(-step, 0) - twice), abs(moved(0, step) + moved(0, -step) - twice))
    return np.maximum.reduceat(bends.max(0), np.arange(0, bends.shape[1], CELL))
