"""Choosing the values that become black and white, from ground that has detail.

Cloud, snow and open water can cover most of a scene, and lie far above or below the values of the land. What they lack
is detail at the scale of a car. So the image is measured in cells, and each counts by its detail.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from skysift.imagery.fill import in_all_bands
from skysift.imagery.sampling import PATCH

CELL = PATCH
_STRIDE = 4  # px between the values that are ranked
_BLUR = 8  # px that are averaged before detail is measured, so that a sensor's noise does not pass for it
_MIN_VALUES = 12
_CELL_SHARES = (0.005, 0.25, 0.75, 0.995)
FULL_DETAIL = 0.045
"""A cell counts fully from this detail on, as most of a town's do. Below, it counts by the cube of its share."""
_TAIL = 0.1
"""This share of the detailed cells may reach below black, and as many above white."""
_MIN_DETAIL_SHARE = 0.3
"""Of the typical detail. Smoother cells are left out."""
_FENCE = 2.5
"""Cells that reach this many times as far above black as the typical one does hold cloud or glint, and are left out."""
_SHORE = 0.1
"""Ground that lies this share of the typical cell's range below its darkest is water or deep shadow."""
_MIN_CONTRAST, _MAX_WIDENING = 0.8, 2
"""Ground of one tone keeps its look: black to white spans this share of white, but at most so many times the data."""


class Cells(NamedTuple):
    """Each array has a value for each cell, NaN where a cell is all fill."""

    low: np.ndarray
    lower_quartile: np.ndarray
    upper_quartile: np.ndarray
    high: np.ndarray
    detail: np.ndarray
    """The usual difference between a spot and its neighbours, as a share of the brightness."""
    darkest_beside: np.ndarray
    """The least lower quartile of the cell and the eight around it."""
    brightest_beside: np.ndarray
    """The greatest upper quartile of those."""

    @classmethod
    def joined(cls, parts: Sequence[Cells]) -> Cells:
        return cls(*(np.concatenate([column.ravel() for column in columns]) for columns in zip(*parts, strict=True)))


class Exposure(NamedTuple):
    black: float
    white: float
    weight: float
    """How many fully detailed cells it rests on."""


def measure(values: np.ndarray) -> Cells:
    """The cells of (H, W, 3) values, as arrays of (rows, columns). All-zero pixels are fill."""
    import cv2  # slow to load

    values = _in_whole_cells(values)
    sample = values[::_STRIDE, ::_STRIDE].astype(np.float32)
    is_fill = in_all_bands(sample == 0)
    sample[is_fill] = np.nan
    low, lower, upper, high = _quantiles(_by_cell(sample, CELL // _STRIDE), _CELL_SHARES)

    for _ in range(_BLUR.bit_length() - 1):
        values = cv2.resize(values, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    spots = values.astype(np.float32) @ np.full(3, 1 / 3, np.float32)
    spots[_by_cell(is_fill, _BLUR // _STRIDE).any((2, 3))] = np.nan
    spots = _by_cell(spots, CELL // _BLUR)
    # Second differences ignore a cloud's soft slope, and their lower quartile is low if any good part is smooth.
    bends = np.abs(np.concatenate([np.diff(spots, 2, axis=2), np.diff(spots, 2, axis=3).swapaxes(2, 3)], 2))
    (bend,) = _quantiles(bends, [0.25])
    brightness = np.maximum(np.abs(lower), np.abs(upper))
    detail = np.divide(bend, brightness, out=np.zeros_like(bend), where=(brightness > 0) & np.isfinite(bend))
    around = np.lib.stride_tricks.sliding_window_view(
        np.pad([lower, upper], ((0,), (1,), (1,)), "edge"), (3, 3), (1, 2)
    )
    return Cells(low, lower, upper, high, detail, np.fmin.reduce(around[0], (2, 3)), np.fmax.reduce(around[1], (2, 3)))


def measure_apart(patches: Iterable[np.ndarray]) -> Cells:
    """A cell for each of those patches, which do not lie beside one another."""
    cells = measure(np.vstack([_in_whole_cells(patch) for patch in patches]))
    return cells._replace(darkest_beside=cells.lower_quartile, brightest_beside=cells.upper_quartile)


def expose(cells: Cells) -> Exposure | None:
    """For the ground that those cells show, or None if they are all fill."""
    has_data = np.isfinite(cells.low)
    if not has_data.any():
        return None
    low, _, _, high, detail, darkest_beside, brightest_beside = (column[has_data] for column in cells)
    weights = np.minimum(detail / FULL_DETAIL, 1) ** 3 + 1e-9
    typical_detail, typical_low = (_weighted_quantile(column, weights, 0.5) for column in (detail, low))
    typical_high = _weighted_quantile(high, weights, 0.25)  # among scattered clouds, most cells hold a little of one
    kept = detail >= _MIN_DETAIL_SHARE * typical_detail
    # A cell on a shore, or at a cloud's edge, holds a little of what lies beside it.
    ashore = kept & (darkest_beside >= typical_low - _SHORE * (typical_high - typical_low))
    black = min(float(np.quantile(low[ashore], _TAIL)), typical_low) if ashore.any() else typical_low
    clear = kept & (np.maximum(high, brightest_beside) <= black + _FENCE * (typical_high - black))
    white = max(float(np.quantile(high[clear], 1 - _TAIL)), typical_high) if clear.any() else typical_high
    if white <= black:  # a plain background, perhaps with a few objects on it
        black, white = float(low.min()), float(high.max())
    span = white - black
    widening = np.clip(_MIN_CONTRAST * white - span, 0, (_MAX_WIDENING - 1) * span) if span else 2 * (abs(white) or 1)
    return Exposure(black - widening / 2, white + widening / 2, float(weights.sum()))


def _in_whole_cells(values: np.ndarray) -> np.ndarray:
    rows, columns = (-length % CELL for length in values.shape[:2])
    return np.pad(values, ((0, rows), (0, columns), (0, 0))) if rows or columns else values


def _by_cell(values: np.ndarray, side: int) -> np.ndarray:
    """(H, W, ...) to (rows, columns, side, side, ...)."""
    return values.reshape(len(values) // side, side, -1, side, *values.shape[2:]).swapaxes(1, 2)


def _quantiles(cells: np.ndarray, shares: Sequence[float]) -> list[np.ndarray]:
    """Of each cell's values, less NaN. `np.nanquantile` is a hundred times as slow."""
    ranked = np.sort(cells.reshape(*cells.shape[:2], -1))  # NaN comes last
    counts = np.isfinite(ranked).sum(2, keepdims=True)
    picks = np.take_along_axis(ranked, np.rint((counts - 1) * np.array(shares)).astype(int), 2)
    return list(np.where(counts >= _MIN_VALUES, picks, np.nan).transpose(2, 0, 1))


def _weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    order = values.argsort()
    totals = weights[order].cumsum()
    return float(values[order[np.searchsorted(totals, totals[-1] * share)]])
