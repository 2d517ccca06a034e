"""The options of a detection, with what they leave open filled in from the model and the back end."""

from __future__ import annotations

import numpy as np

from skysift.core.boxes import Floats
from skysift.core.detections import class_mask
from skysift.core.manifest import SIZE_MULTIPLE, Manifest
from skysift.core.window import round_up
from skysift.pipeline import tiling
from skysift.pipeline.options import Options
from skysift.pipeline.sizes import sizes_of

WEAK_SCORE = 0.1
"""Boxes from this score up are kept until the end, whatever score is asked for. Part of an object scores less than the
whole, and so does an object at the wrong scale."""
FITTED_OVERLAP = 96
"""Pixels, for windows that are larger than the model's own tile."""


class Request:
    """All that decides a result, besides the image.

    Attributes:
        wanted: A mask over the model's classes.
        scores: For each class, the lowest score in the result.
        confident: For each class, the model's own threshold. The choice of scale goes by these, whatever is asked.
        min_score: The lowest score that the back end returns.

    Raises:
        OptionError: The options name a class that the model lacks, or the overlap does not suit the tile.
    """

    def __init__(self, options: Options, manifest: Manifest, max_tile: int, tile_step: int) -> None:
        self.options, self.manifest, self.sizes = options, manifest, sizes_of(manifest)
        self.wanted = class_mask(manifest.classes, manifest.classes if options.classes is None else options.classes)
        self.scores, self.confident = class_scores(manifest, options.score), class_scores(manifest)
        self.min_score = float(min(self.scores.min(), self.confident.min(), WEAK_SCORE))
        self.nms = options.nms or manifest.nms
        self.tile, self.tile_step = options.tile or max_tile, tile_step
        overlap = min(manifest.overlap, self.tile // 2)
        if options.tile is None and max_tile > manifest.tile:
            overlap = min(overlap, FITTED_OVERLAP)
        overlap = overlap if options.overlap is None else options.overlap
        tiling.check_tiling(self.tile, overlap)
        self.overlap = max(round_up(overlap), SIZE_MULTIPLE)  # the parts of an object are joined where windows overlap

    def grid(self, width: int, height: int) -> tiling.Grid:
        """The windows for a view of that size."""
        if self.options.tile:
            return tiling.plan(width, height, self.tile, self.overlap)
        return tiling.fit(width, height, self.tile, self.overlap, self.tile_step)


def class_scores(manifest: Manifest, score: float | None = None) -> Floats:
    """The lowest score to keep, by class id: `score` for all, or else each class's own, or else the model's."""
    own = (manifest.score if profile.score is None else profile.score for profile in manifest.class_profiles())
    return np.array([default if score is None else score for default in own], np.float32)
