"""What is asked of a detection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from skysift.core.detections import class_mask
from skysift.core.manifest import Manifest
from skysift.pipeline import seams, tiling
from skysift.pipeline.options import Options


@dataclass(frozen=True)
class Request:
    """The options of `Detector.stream`, checked and with defaults filled in."""

    manifest: Manifest
    score: float
    nms: float
    tile: int
    overlap: int
    gsd: float | None
    zoom: float
    bands: Sequence[int] | None
    wanted: np.ndarray
    """A mask over the model's classes."""
    progress: Callable[[float], None] | None

    @classmethod
    def of(cls, manifest: Manifest, options: Options, progress: Callable[[float], None] | None = None) -> Request:
        score = manifest.score if options.score is None else options.score
        tile = options.tile or manifest.tile
        overlap = min(manifest.overlap, tile // 2) if options.overlap is None else options.overlap
        tiling.check_tiling(tile, overlap)
        wanted = class_mask(manifest.classes, manifest.classes if options.classes is None else options.classes)
        nms, zoom = options.nms or manifest.nms, options.zoom or 1
        return cls(manifest, score, nms, tile, overlap, options.gsd, zoom, options.bands, wanted, progress)

    @property
    def tile_score(self) -> float:
        """The lowest score that is kept of a tile, before the merge."""
        return min(self.score, seams.MIN_PART_SCORE)
