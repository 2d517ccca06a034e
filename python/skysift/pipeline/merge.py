"""Merging the passes over an image, so that each object comes from one that saw it at a good size.

Boxes are in the image's pixels, with two extra columns: the `zoom` of their pass, and (N, 2) `sides`, their length and
width at a zoom of 1, where pixels are square on the ground.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from skysift import ops
from skysift.core.boxes import Floats
from skysift.core.detections import Detections
from skysift.pipeline.request import Request

LENGTH_SLACK = 1.2
"""Two passes never agree exactly on a length, and without this factor each could leave an object to the other."""
PART_COVER, PART_AREA = 0.7, 0.6
"""A box is part of another if that covers this share of it, and its area is at most this share of the other's."""
WHOLE_SCORE = 0.75
"""A box from a coarser pass replaces a part of itself if it has this share of the part's score."""


def merge_passes(passes: Mapping[float, Detections], request: Request) -> Detections:
    """One box for each object, best first, from each zoom's boxes."""
    if len(passes) == 1:
        return next(iter(passes.values()))
    zooms = np.array(sorted(passes, key=lambda zoom: abs(np.log(zoom))))  # the least resampled first
    found = Detections.concatenate(passes[zoom] for zoom in zooms.tolist())
    found = found[_suit_their_pass(found, zooms, request)]
    if len(set(found.columns["zoom"].tolist())) > 1:
        found = found[~_are_parts_or_groups(found, request)]
    return found[ops.nms(found.boxes, found.scores, found.class_ids, request.nms, request.manifest.nms_metric)]


def _suit_their_pass(found: Detections, zooms: Floats, request: Request) -> np.ndarray:
    """Which boxes have about a length that their own pass sees best. Of passes that see it well, the first is best."""
    suits = np.zeros(len(found), bool)
    for slack in (1 / LENGTH_SLACK, 1, LENGTH_SLACK):
        lengths = found.columns["sides"][:, 0] * slack
        misfits = [request.sizes.misfit(found.class_ids, lengths * zoom) for zoom in zooms]
        suits |= zooms[np.argmin(misfits, axis=0)] == found.columns["zoom"]
    return suits


def _are_parts_or_groups(found: Detections, request: Request) -> np.ndarray:
    """Where a coarse box holds finer ones of its class, either they are its parts or it is a group of objects."""
    zooms, corners, areas = found.columns["zoom"], found.corners, found.boxes[:, 2] * found.boxes[:, 3]
    coarse = np.flatnonzero(zooms < zooms.max())
    whole, part, shared = ops.intersections(corners[coarse], found.class_ids[coarse], corners, found.class_ids)
    whole = coarse[whole]
    is_inside = (shared >= PART_COVER * areas[part]) & (areas[part] <= PART_AREA * areas[whole])
    whole, part = (rows[is_inside & (zooms[whole] < zooms[part])] for rows in (whole, part))
    confident = found.scores >= request.confident[found.class_ids]
    outscored = found.scores[whole] < WHOLE_SCORE * found.scores[part]
    dropped = np.bincount(whole[outscored & confident[part]], minlength=len(found)) > 1
    dropped[part[~dropped[whole] & ~outscored & (confident[whole] | ~confident[part])]] = True
    return dropped
