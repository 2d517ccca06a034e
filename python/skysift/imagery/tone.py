"""What patches of a whole scene say of its tones. Patches are read only until the answer is known."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from skysift.core.boxes import Image
from skysift.imagery.exposure import CELL, Cells, Exposure, expose, measure, measure_apart
from skysift.imagery.raster import Raster
from skysift.imagery.sampling import PATCHES_A_SIDE, patches

ENOUGH_WEIGHT = 2.0
"""An exposure that rests on fewer detailed cells says little."""
DIM_WHITE, MAX_DIM_GAIN = 80, 3
"""An 8-bit picture whose detailed ground is all below that grey level is brightened, by up to that factor."""
_MIDTONES, _MIDTONE_SHARE, _MIN_MIDTONES = (80, 192), 1 / 3, 6000
"""A picture whose first patches have that many of these grey levels is not dim."""
_FULL_SCALES = (1, 255, 255 * 4, 1023, 255 * 16, 4095, 255 * 256, 65535)
"""What 255 becomes when an 8-bit picture is saved as floats, or with more bits."""
_MIN_LEVELS, _MAX_PATCHES_A_SIDE = 32, 128


class Tone:
    def __init__(self, raster: Raster) -> None:
        self._raster = raster
        self._read: list[np.ndarray] = []

    @cached_property
    def full_scale(self) -> float | None:
        """The value of white, if the raster holds an 8-bit picture."""
        if self._raster.dtype == np.uint8:
            return 255
        scales = list(_FULL_SCALES)
        for patch in self._patches():
            if not (scales := [scale for scale in scales if _are_grey_levels(patch, scale)]):
                return None
        levels = np.unique(np.concatenate([to_bytes(patch, scales[0]).ravel() for patch in self._patches()]))
        return scales[0] if len(levels) >= _MIN_LEVELS else None

    @cached_property
    def brightening(self) -> Image | None:
        """For an 8-bit picture that is dim, a table of new grey levels. It clips none, for ships on a dark sea."""
        assert self.full_scale is not None
        midtones = count = 0
        for patch in self._patches():
            levels = to_bytes(patch[::2], self.full_scale)
            midtones += int(np.count_nonzero((levels > _MIDTONES[0]) & (levels < _MIDTONES[1])))
            count += int(np.count_nonzero(levels))
            if midtones >= max(_MIDTONE_SHARE * count, _MIN_MIDTONES):
                return None
        exposure = expose(measure_apart(to_bytes(patch, self.full_scale) for patch in self._patches()))
        if exposure is None or exposure.weight < ENOUGH_WEIGHT or exposure.white >= DIM_WHITE:
            return None
        gain = min((DIM_WHITE / exposure.white) ** 3, MAX_DIM_GAIN)  # it sets in gently, so like scenes look alike
        knee = min(exposure.white * 1.2, DIM_WHITE)
        return np.interp(np.arange(256), [0, knee, 255], [0, gain * knee, 255]).round().astype(np.uint8)

    @cached_property
    def exposure(self) -> Exposure | None:
        """Of the whole scene. More patches are read while nearly all are fill."""
        width, height, count = self._raster.origin.width, self._raster.origin.height, PATCHES_A_SIDE
        cells = measure_apart(self._patches())
        while np.isfinite(cells.low).sum() < PATCHES_A_SIDE and count < min(
            max(width, height) / CELL, _MAX_PATCHES_A_SIDE
        ):
            count *= 4
            values = map(self._raster.peek, patches(width, height, count))
            cells = Cells.joined([cells, *(measure(patch) for patch in values if patch.any())])
        return expose(cells)

    def _patches(self) -> Iterator[np.ndarray]:
        for index, window in enumerate(patches(self._raster.origin.width, self._raster.origin.height)):
            if index == len(self._read):
                self._read.append(self._raster.peek(window).copy())
            yield self._read[index]


def to_bytes(values: np.ndarray, full_scale: float) -> Image:
    if values.dtype == np.uint8:
        return values
    return np.clip(np.rint(values * np.float32(255 / full_scale)), 0, 255).astype(np.uint8)


def _are_grey_levels(values: np.ndarray, full_scale: float) -> bool:
    """Whether they are whole grey levels times `full_scale / 255`, give or take rounding."""
    step = full_scale / 255
    errors = np.abs(values - to_bytes(values, full_scale) * step)
    return bool((errors <= (0.501 if full_scale > 255 else step / 100)).all())
