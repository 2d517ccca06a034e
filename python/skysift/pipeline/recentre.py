"""Extra windows for a pass of small ones, each centred on an object that the seams cut."""

from __future__ import annotations

from itertools import islice

import numpy as np

from skysift.core.boxes import bounds
from skysift.core.detections import Detections
from skysift.core.manifest import SIZE_MULTIPLE
from skysift.core.window import Window, round_up
from skysift.pipeline.request import WEAK_SCORE, Request
from skysift.pipeline.seams import EDGE_MARGIN, WindowResults

RECENT_WINDOWS = 64
"""An object needs no window of its own if one of the last so many holds it."""


def windows_around_cut(found: Detections, size: tuple[int, int], request: Request) -> list[Window]:
    """Windows of the model's own tile size, for the boxes of `join_windows` in a view of (width, height) `size`."""
    limits = np.array([round_up(length) for length in size])
    sides = np.minimum(round_up(request.manifest.tile), limits)
    cut = found[found.columns["cut"] & (found.scores >= WEAK_SCORE) & request.wanted[found.class_ids]]
    extents = bounds(cut.boxes) + np.array([-2, -2, 2, 2]) * EDGE_MARGIN
    windows: dict[Window, None] = {}
    for extent in extents[np.argsort(extents[:, 1], kind="stable")]:
        corner = np.rint((extent[:2] + extent[2:] - sides) / 2 / SIZE_MULTIPLE) * SIZE_MULTIPLE
        corner = np.clip(corner, 0, limits - sides).astype(int)
        centred = Window(*corner.tolist(), *(corner + sides).tolist())
        needed = Window(*extent.astype(int).tolist()) & centred
        if not any(needed & window == needed for window in islice(reversed(windows), RECENT_WINDOWS)):
            windows[centred] = None
    return list(windows)


def only_large(results: WindowResults, overlap: int) -> WindowResults:
    """Without the boxes that fit well within an overlap, which the pass's own windows have already seen whole."""
    extents = (bounds(found.boxes) for _, found in results)
    large = ((extent[:, 2:] - extent[:, :2]).max(1) >= overlap - 2 * EDGE_MARGIN for extent in extents)
    return [(window, found.take(rows)) for (window, found), rows in zip(results, large, strict=True)]
