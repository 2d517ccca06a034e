"""Finding the scale of an image that states no resolution, from the objects in it."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from skysift.core.boxes import Floats
from skysift.core.detections import Detections
from skysift.core.scale import Scale
from skysift.core.window import Window, round_up
from skysift.pipeline import scales
from skysift.pipeline.merge import merge_passes
from skysift.pipeline.passes import ByZoom, Passes, Steps
from skysift.pipeline.request import WEAK_SCORE, Request
from skysift.pipeline.sharpness import own_zoom

SMALL_PIXELS = 3_000_000
"""Up to here, a whole pass at the image's own scale costs little more than a probe would."""
PROBE_SIDE, PROBES = 512, 3
"""A probe is up to this many windows of that side."""
SAMPLE_SIDE, SAMPLES_ACROSS = 1280, 3
"""An image that is too large to hold is judged by a square grid of patches."""
MAX_SPREAD = 30
"""A class whose longest objects are over this many times its shortest, as ships are, says nothing of the resolution."""
MIN_EVIDENCE, STRONG_EVIDENCE = 0.6, 3.0
"""Sums of `_weights`: for an estimate; and to leave out the pass at the image's own scale on the word of a probe."""
SHRINKING_LOSS = 0.1
"""The share of the evidence that shrinking may leave at less than a good length."""
MIN_HINTS = 1.0
"""The sum of the scores of very small boxes that is worth an enlarged probe."""
ENLARGING_GAIN = 1.3
"""How many times as much an enlarged probe must find, for the whole image to be enlarged."""


def find_scale(passes: Passes) -> Steps[Scale]:
    """Chooses the passes for an image. Most of what it runs on the way are those passes themselves."""
    request, pyramid = passes.request, passes.pyramid
    is_whole = pyramid.is_held and passes.zones is None
    own, *coarse = scales.with_coarser(request, own_zoom(pyramid) if is_whole else 1, passes.side)
    if coarse and pyramid.is_held and pyramid.view(own).width * pyramid.view(own).height > SMALL_PIXELS:
        found = yield from passes.cover(coarse)
        if scale := (yield from _confirmed_shrinking(passes, found, own)):
            return scale
    if pyramid.is_held or passes.zones is not None:
        found = yield from passes.cover([own, *coarse])
    else:
        found = yield from passes.probe({zoom: _samples(passes, zoom) for zoom in (own, *coarse[:2])})
    seen = merge_passes(found, request)
    gsd, finest = _judge(seen, request, own, MIN_EVIDENCE)
    if gsd is None and is_whole and _hints_at_half(seen, request, own):
        found |= yield from passes.cover([own / 2])
        gsd, finest = _judge(merge_passes(found, request), request, own, MIN_EVIDENCE)
    if finest == own and (yield from _enlarging_pays(passes, found[own], own, gsd)):
        finest = 2 * own
    return _scale(finest, gsd, {*found, *coarse})


def _hints_at_half(found: Detections, request: Request, own: float) -> bool:
    """Whether some box, however weak, has a length that half the zoom would show better than the passes so far."""
    fits = found.columns["sides"][:, 0] * own / 2 / request.sizes.best_px[found.class_ids]
    is_near_best = np.abs(np.log2(np.maximum(fits, 1e-9))) < 0.75
    return bool((is_near_best & (found.scores >= WEAK_SCORE) & request.sizes.has_lengths[found.class_ids]).any())


def _confirmed_shrinking(passes: Passes, coarse: ByZoom, own: float) -> Steps[Scale | None]:
    """The scale of very fine imagery, if coarse passes suggest that it is, and a probe at its own scale agrees."""
    request = passes.request
    seen = merge_passes(coarse, request)
    if _judge(seen, request, own, STRONG_EVIDENCE)[1] == own:
        return None
    windows = _busiest(passes, seen, _weights(seen, request), own)
    both = merge_passes((yield from passes.probe({own: windows})) | coarse, request)
    if _judge(both[_are_in(both, windows, passes, own)], request, own, MIN_EVIDENCE)[1] == own:
        return None
    gsd, finest = _judge(both, request, own, STRONG_EVIDENCE)
    return _scale(finest, gsd, coarse) if finest < own else None


def _enlarging_pays(passes: Passes, found: Detections, own: float, gsd: float | None) -> Steps[bool]:
    """Whether a probe at twice the zoom finds clearly more, where the image's own scale hints at very small objects."""
    request, zoom = passes.request, 2 * own
    if gsd and scales.for_resolution(request, gsd, passes.side).zooms[0] < own:
        return False
    hints = np.where(_are_small(found, request, own) & (found.scores >= WEAK_SCORE), found.scores, 0)
    # Enlarging is four times the work, so it must promise to add as much as the image has of larger objects.
    are_larger = request.wanted[found.class_ids] & ~_are_small(found, request, own / 2)
    worthwhile = _weights(found, request)[are_larger].sum()
    if hints.sum() < max(MIN_HINTS, worthwhile):
        return False
    windows = _busiest(passes, found, hints, zoom)
    enlarged = (yield from passes.probe({zoom: windows}))[zoom]
    before, after = (
        _weights(boxes, request)[_are_small(boxes, request, own) & _are_in(boxes, windows, passes, zoom)].sum()
        for boxes in (found, enlarged)
    )
    probed_share = hints[_are_in(found, windows, passes, zoom)].sum() / hints.sum()
    return bool(after >= ENLARGING_GAIN * before + MIN_HINTS and after - before >= worthwhile * probed_share)


def _scale(finest: float, gsd: float | None, run: Iterable[float]) -> Scale:
    """Coarser passes that have been run cost nothing more, so they stay."""
    return Scale((finest, *sorted((zoom for zoom in run if zoom < finest), reverse=True)), gsd)


def _judge(found: Detections, request: Request, own: float, needed: float) -> tuple[float | None, float]:
    """The resolution that the boxes imply, and the finest zoom, up to `own`, that they and the wanted classes need."""
    sizes, weights, lengths = request.sizes, _weights(found, request), found.columns["sides"][:, 0]
    weights = weights * np.sqrt(own / found.columns["zoom"])  # a coarse pass has fewer cells in which to be wrong
    gsd = _implied_gsd(found, weights, request, needed)
    if gsd is None:
        return None, own
    finest = min(scales.for_resolution(request, gsd, 1).zooms[0], own)
    # Buses alone imply too fine a resolution for the cars among them.
    too_short = sizes.enough_px[found.class_ids] / lengths
    while finest < own and weights[too_short > finest].sum() > SHRINKING_LOSS * weights.sum():
        finest *= 2
    return gsd, finest


def _implied_gsd(found: Detections, weights: Floats, request: Request, needed: float) -> float | None:
    """The resolution at which most of the boxes have about their class's usual length: the mode of their votes."""
    sizes = request.sizes
    spread = np.where(np.isfinite(sizes.length_m[:, 1]), sizes.length_m[:, 1] / sizes.length_m[:, 0], MAX_SPREAD)
    votes = (sizes.has_metres & (spread <= MAX_SPREAD))[found.class_ids] & (weights > 0)
    if weights[votes].sum() < needed:
        return None
    class_ids = found.class_ids[votes]
    log_gsds = np.log(sizes.typical_m[class_ids] / found.columns["sides"][votes, 0])
    deviations = np.maximum(np.log(spread[class_ids]) / 5, 0.25)  # the possible lengths span about five
    tried = np.linspace(log_gsds.min(), log_gsds.max(), 64)[:, None]
    support = weights[votes] * np.exp(-0.5 * ((tried - log_gsds) / deviations) ** 2)
    best = (support / deviations).sum(1).argmax()
    return math.exp(tried[best, 0]) if support[best].sum() >= needed else None


def _weights(found: Detections, request: Request) -> Floats:
    """How much each box counts as evidence: from nothing at its class's own threshold, to 1 at a score of 1."""
    thresholds = request.confident[found.class_ids]
    return np.maximum(found.scores - thresholds, 0) / np.maximum(1 - thresholds, 1e-6)


def _are_small(found: Detections, request: Request, zoom: float) -> np.ndarray:
    """Which boxes are of a wanted class, and too short to be seen well at that zoom."""
    lengths = found.columns["sides"][:, 0] * zoom
    return request.wanted[found.class_ids] & (lengths < request.sizes.enough_px[found.class_ids])


def _busiest(passes: Passes, found: Detections, weights: Floats, zoom: float) -> list[Window]:
    """Probe windows in the view at `zoom`, around the most weight."""
    view, side = passes.pyramid.view(zoom), min(PROBE_SIDE, round_up(passes.request.tile))
    cells = np.clip(found.boxes[:, :2] * view.scale, 0, (view.width - 1, view.height - 1)) // side
    corners, cell_ids = np.unique(cells.astype(int) * side, axis=0, return_inverse=True)
    sums = np.bincount(cell_ids.ravel(), weights)
    best = [row for row in np.argsort(-sums, kind="stable")[:PROBES] if sums[row] >= sums.max() / PROBES]
    return [Window(left, top, left + side, top + side) for left, top in corners[best].tolist()]


def _are_in(found: Detections, windows: list[Window], passes: Passes, zoom: float) -> np.ndarray:
    centres, limits = found.boxes[:, None, :2] * passes.pyramid.view(zoom).scale, np.array(windows)
    return np.any(np.all((centres >= limits[:, :2]) & (centres < limits[:, 2:]), axis=2), axis=1)


def _samples(passes: Passes, zoom: float) -> list[Window]:
    """Patches that are spread evenly over the image. At each zoom, they show about the same ground."""
    view = passes.pyramid.view(zoom)
    side = round_up(min(SAMPLE_SIDE * zoom, passes.request.tile))
    middles = (np.arange(SAMPLES_ACROSS) + 0.5) / SAMPLES_ACROSS
    lefts, tops = ({round_up(max(at * length - side, 0)) for at in middles} for length in (view.width, view.height))
    corners = [(left, top) for top in sorted(tops) for left in sorted(lefts) if left < view.width and top < view.height]
    return [Window(left, top, left + side, top + side) for left, top in corners]
