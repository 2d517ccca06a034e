"""Smooth positions and velocities, from a straight line through each track's nearby boxes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skysift.core.boxes import Floats, Integers

STILL_WIDTHS = 0.6
"""An object whose box shifts by less than this many widths in the time looked at may only be jittering."""
CREEPING_WIDTHS = 0.08
"""The same, for an object that is known to have moved before."""
PARTIAL_WIDTHS = 1.5
"""The same, for one that was seen only in part: its box also shifts as more of it comes into view."""
STANDARD_ERRORS = 3.0
"""A velocity must also be this many times its standard error."""
STEADY_METRES, STEADY_SCATTERS, STEADY_BOXES = 2.0, 6.5, 5
"""A plane or a ship takes long to travel its width. It is also moving if that many whole boxes shift by that many
metres, and by that many times their scatter about the line. A box that jumps once reaches 6 times."""
STEADY_WIDTHS = 0.15
"""And by this many widths: as the camera drifts, a still object's box wanders smoothly by up to a tenth of its size."""
WHOLE_SPAN_SHARE = 0.25
"""Boxes of the whole object are used alone if they cover this share of the time that all its boxes cover."""


class _Lines(NamedTuple):
    """For each track, the least-squares line through its centres over time."""

    means: Floats
    positions: Floats
    """At time 0."""
    velocities: Floats
    errors: Floats
    """The standard error of the speed."""
    scatters: Floats
    """The root mean square distance of its centres from the line. Infinite if they are too few to tell."""
    spans: Floats
    """The seconds that its boxes cover, were they evenly spread."""


def smooth(
    tracks: Integers,
    times: Floats,
    centres: Floats,
    is_whole: np.ndarray,
    widths: Floats,
    has_travelled: np.ndarray,
    gsd: float | None,
) -> tuple[Floats, Floats]:
    """Fits the motion of N tracks to M boxes.

    Args:
        tracks: (M,) which track each box belongs to, from 0 to N - 1.
        times: (M,) in seconds from the moment that is wanted.
        centres: (M, 2) with the camera's motion taken out.
        is_whole: (M,) whether the box shows all of its object.
        widths: (N,) the objects' short sides.
        has_travelled: (N,) whether each object is known to have moved.
        gsd: Metres a pixel, if known.

    Returns:
        (N, 2) centres at time 0, and (N, 2) velocities, exactly 0 for objects that do not measurably move.
    """
    every = _fit(tracks, times, centres, len(widths))
    whole = _fit(tracks[is_whole], times[is_whole], centres[is_whole], len(widths))
    by_whole = whole.spans > WHOLE_SPAN_SHARE * every.spans
    lines = _Lines(*(np.where(by_whole, a.T, b.T).T for a, b in zip(whole, every, strict=True)))
    speeds = np.hypot(*lines.velocities.T)
    travels = speeds * lines.spans
    is_steady = by_whole & (travels * (gsd or 0) > STEADY_METRES) & (travels > STEADY_SCATTERS * lines.scatters)
    is_steady &= travels > STEADY_WIDTHS * widths
    least = np.select([has_travelled | is_steady, by_whole], [CREEPING_WIDTHS, STILL_WIDTHS], PARTIAL_WIDTHS) * widths
    shifts = np.where(speeds > STANDARD_ERRORS * lines.errors, travels, 0)[:, None]
    centres = np.where(shifts > CREEPING_WIDTHS * widths[:, None], lines.positions, lines.means)
    return centres, np.where(shifts > least[:, None], lines.velocities, 0)


def _fit(tracks: Integers, times: Floats, centres: Floats, count: int) -> _Lines:
    boxes = np.bincount(tracks, minlength=count)

    def mean(values: Floats) -> Floats:
        return np.bincount(tracks, values, count) / np.maximum(boxes, 1)

    mean_times, means = mean(times), np.stack([mean(values) for values in centres.T], 1)
    times, centres = times - mean_times[tracks], centres - means[tracks]
    variances = mean(times**2)
    divisors = np.where(variances > 0, variances, np.inf)
    velocities = np.stack([mean(times * values) / divisors for values in centres.T], 1)
    residuals = np.maximum(mean((centres**2).sum(1)) - (velocities**2).sum(1) * variances, 0)
    errors = np.sqrt(residuals / np.maximum(boxes - 2, 1) / divisors)
    scatters = np.where(boxes >= STEADY_BOXES, np.sqrt(residuals), np.inf)
    positions = means - velocities * mean_times[:, None]
    return _Lines(means, positions, velocities, errors, scatters, np.sqrt(12 * variances))
