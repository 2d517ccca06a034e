"""The cheapest set of zooms at which each class is seen well.

Zooms are a power of two apart: halving is many times faster than other resampling, and a class's good range of lengths
is wider than that.
"""

from __future__ import annotations

import math

import numpy as np

from skysift.core.scale import Scale
from skysift.imagery.zoom import MAX_ZOOM, MIN_ZOOM
from skysift.pipeline.request import Request
from skysift.pipeline.sizes import CLEAR_PX

MIN_VISIBLE_PX = 6
"""In the image's own pixels. Enlarging a shorter object shows nothing of it."""
SMALLEST_SHRUNK = 0.85
"""Of a class's best length. Networks lose more below that length than above it, so shrinking stops early."""
COARSE_STEP = 4
"""Between passes, at most. Each then costs a sixteenth of the last."""
LARGEST_OBJECT = 1 / 3
"""Where nothing else limits it, coarse passes look for objects of up to this share of the image's longer side."""


def for_resolution(request: Request, gsd: float, side: int, base: float = 1) -> Scale:
    """The passes over an image of known resolution.

    Args:
        request: Gives the classes and their sizes.
        gsd: Metres a pixel.
        side: The image's longer side in pixels.
        base: The zoom for classes whose size in metres is unknown.
    """
    sizes, classes = request.sizes, request.manifest.classes
    known = request.wanted & sizes.has_metres
    too_small = known & (sizes.typical_m / gsd < MIN_VISIBLE_PX)
    zooms = [finest_zoom(request, gsd, class_id) for class_id in np.flatnonzero(known).tolist()]
    finest = max(zooms + [base] * bool((request.wanted & ~known).any()), default=base)
    return Scale(with_coarser(request, finest, side, gsd), None, tuple(np.array(classes)[too_small].tolist()))


def finest_zoom(request: Request, gsd: float, class_id: int) -> float:
    """The zoom that shows the usual objects of a class well, and its smallest as far as the image itself does."""
    sizes = request.sizes
    typical_px, shortest_px = sizes.typical_m[class_id] / gsd, sizes.length_m[class_id, 0] / gsd
    if MIN_VISIBLE_PX <= typical_px < sizes.enough_px[class_id]:
        return min(2.0 ** math.ceil(math.log2(sizes.enough_px[class_id] / typical_px)), MAX_ZOOM)
    if np.isfinite(sizes.length_m[class_id, 1]):
        halvings = math.floor(math.log2(typical_px / (sizes.best_px[class_id] * SMALLEST_SHRUNK)))
        # The very smallest harbour or bridge is no reason for four times the work, but the smallest boat is.
        least_px = min(sizes.learnt_px[class_id, 0], CLEAR_PX)
        halvings = min(halvings, math.floor(math.log2(shortest_px / least_px)))
    else:  # its smallest may be of any size, so the image is shrunk no more than it must be
        halvings = math.ceil(math.log2(typical_px / sizes.good_px[class_id, 1]))
    return max(0.5 ** max(halvings, 0), MIN_ZOOM)


def with_coarser(request: Request, finest: float, side: int, gsd: float | None = None) -> tuple[float, ...]:
    """`finest`, and the coarser zooms that objects too long for it need. `side` and `gsd` are as above."""
    sizes = request.sizes
    shortest_px, longest_px = sizes.learnt_px[request.wanted].T
    largest = sizes.length_m[request.wanted, 1] / gsd if gsd else np.full(len(longest_px), np.inf)
    largest = np.where(np.isfinite(largest), np.minimum(largest, side), side * LARGEST_OBJECT)
    zooms = [finest]
    while (too_long := largest * zooms[-1] > longest_px).any():
        # A step must not take an object that is too long in one pass to one that is too short in the next.
        step = COARSE_STEP if (longest_px / shortest_px)[too_long].min() >= COARSE_STEP else 2
        if zooms[-1] / step < MIN_ZOOM:
            break
        zooms.append(zooms[-1] / step)
    return tuple(zooms)
