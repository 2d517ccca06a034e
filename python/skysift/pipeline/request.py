"""What is asked of a detection."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from skysift.core.manifest import Manifest
from skysift.errors import OptionError
from skysift.imagery.resolution import MAX_ZOOM, MIN_ZOOM
from skysift.ops.host import check_nms_rule
from skysift.pipeline import seams, tiling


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
    def of(
        cls,
        manifest: Manifest,
        score: float | None = None,
        tile: int | None = None,
        overlap: int | None = None,
        gsd: float | None = None,
        zoom: float = 1,
        bands: Sequence[int] | None = None,
        classes: Sequence[str] | None = None,
        nms: float | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Request:
        score = manifest.score if score is None else score
        nms = manifest.nms if nms is None else nms
        tile = manifest.tile if tile is None else tile
        overlap = min(manifest.overlap, tile // 2) if overlap is None else overlap
        if not 0 <= score <= 1:
            raise OptionError(f"score must be from 0 to 1, not {score}")
        check_nms_rule(nms)
        tiling.check_tiling(tile, overlap)
        if gsd is not None and not 0 < gsd < math.inf:
            raise OptionError(f"gsd must be a number of metres above 0, not {gsd}")
        if not MIN_ZOOM <= zoom <= MAX_ZOOM:
            raise OptionError(f"zoom must be from 1/{1 / MIN_ZOOM:g} to {MAX_ZOOM}, not {zoom}")
        return cls(manifest, score, nms, tile, overlap, gsd, zoom, bands, _wanted(manifest.classes, classes), progress)

    @property
    def tile_score(self) -> float:
        """The lowest score that is kept of a tile, before the merge."""
        return min(self.score, seams.MIN_PART_SCORE)


def _wanted(known: Sequence[str], classes: Sequence[str] | None) -> np.ndarray:
    names = known if classes is None else [classes] if isinstance(classes, str) else list(classes)
    for name in names:
        if name not in known:
            raise OptionError(f"the model has no class {name!r}; its classes are {', '.join(known)}")
    return np.array([name in names for name in known])
