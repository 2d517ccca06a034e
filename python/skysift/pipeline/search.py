"""One image, from the choice of its scale to its result."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skysift.core.detections import Detections
from skysift.core.georeference import AffineGeoreference
from skysift.core.scale import Scale
from skysift.pipeline import scales
from skysift.pipeline.estimate import find_scale
from skysift.pipeline.merge import merge_passes
from skysift.pipeline.passes import Passes, Steps
from skysift.pipeline.pyramid import Pyramid
from skysift.pipeline.request import Request

EXACT_TOLERANCE, ROUGH_TOLERANCE = 1.1, 2.0
"""Factors by which a box may exceed its class's possible sizes: at a stated resolution, and at an estimate."""
MANY_DROPPED = 5
"""With this many confident boxes of impossible size, and fewer of a possible one, the resolution is in doubt."""


def search(pyramid: Pyramid, request: Request, scale: Scale | None = None) -> Steps[Detections]:
    """The objects in an image. `scale` is that of an earlier frame, if this one is to use it."""
    scene, zones = pyramid.scene, request.options.zones
    placed = zones.on(scene.origin) if zones else None
    if placed and not placed.region.intersects(_outline(scene.width, scene.height)):
        nothing = Detections.empty(request.manifest.classes, scene.origin).with_columns(zone=np.empty(0, object))
        return replace(nothing, scale=Scale(()), zones=zones)
    passes = Passes(pyramid, request, placed.shapes if placed else None)
    scale = scale or _planned_scale(passes) or (yield from find_scale(passes))
    by_zoom = yield from passes.cover(scale.zooms, is_last=True)

    possible = {zoom: _have_possible_sizes(found, passes, scale) for zoom, found in by_zoom.items()}
    found = merge_passes({zoom: found[possible[zoom]] for zoom, found in by_zoom.items()}, request)
    found = found[request.wanted[found.class_ids] & (found.scores >= request.scores[found.class_ids])]
    notes = _doubts(by_zoom[scale.zooms[0]], possible[scale.zooms[0]], passes)
    origin = replace(scene.origin, zoom=pyramid.view(scale.zooms[0]).zoom, notes=scene.origin.notes + notes)
    found = replace(found, origin=origin, columns={}, scale=scale, zones=zones)
    if placed:
        labels = placed.labels(found.boxes[:, :2])
        found = found.with_columns(zone=labels)[labels != ""]
    return found


def needs_estimate(request: Request, gsd: float | None) -> bool:
    """Whether the scale of an image of that resolution, if any, has to be found from its objects."""
    return gsd is None and request.options.zoom is None and bool(request.sizes.has_lengths[request.wanted].any())


def _outline(width: int, height: int) -> object:
    import shapely  # slow to load

    return shapely.box(0, 0, width, height)


def _planned_scale(passes: Passes) -> Scale | None:
    """The scale, if it can be chosen without a look at the image."""
    request, gsd = passes.request, passes.pyramid.view(1).gsd
    base = passes.pyramid.scene.zoom_for(request.manifest.gsd)
    if needs_estimate(request, gsd):
        return None
    if request.options.zoom:
        return Scale((base * request.options.zoom,))
    if gsd:
        return scales.for_resolution(request, gsd, passes.side, base)
    return Scale(scales.with_coarser(request, base, passes.side))


def _have_possible_sizes(found: Detections, passes: Passes, scale: Scale) -> np.ndarray:
    request, georeference = passes.request, passes.pyramid.scene.origin.georeference
    stated = passes.pyramid.view(1).gsd
    if (gsd := stated or scale.estimated_gsd) is None:
        return np.ones(len(found), bool)
    sides_m = found.columns["sides"] * gsd
    # A photo's resolution varies across it, and rests on a height that is only roughly known.
    if stated and (georeference is None or isinstance(georeference, AffineGeoreference)):
        return request.sizes.are_possible(found.class_ids, sides_m, EXACT_TOLERANCE)
    is_sure = (found.columns["zoom"] == scale.zooms[0]) & (found.scores >= request.confident[found.class_ids])
    return is_sure | request.sizes.are_possible(found.class_ids, sides_m, ROUGH_TOLERANCE)


def _doubts(found: Detections, possible: np.ndarray, passes: Passes) -> tuple[str, ...]:
    confident = found.scores >= passes.request.confident[found.class_ids]
    kept, dropped = int((confident & possible).sum()), int((confident & ~possible).sum())
    if dropped < max(MANY_DROPPED, kept):
        return ()
    scene = passes.pyramid.scene
    return (
        f"{dropped} boxes in {scene.origin.name or 'the image'} were dropped, as their sizes are impossible at "
        f"{scene.gsd:.3g} m a pixel. If that resolution is wrong, give the right one as gsd",
    )
