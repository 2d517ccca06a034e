"""The rectangles around run-length masks, found without drawing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from skysift.core.boxes import Floats
from skysift.datasets import quads
from skysift.datasets.formats import text


def around_runs(runs: Sequence[Any], row_length: Any) -> Floats:
    """(4, 2) corners around a mask whose `runs` count pixels off, on, off and so on, row by row."""
    length, ends = text.whole_number(row_length), np.cumsum([text.whole_number(run) for run in runs], dtype=np.int64)
    first, last = ends[:-1:2], ends[1::2] - 1  # of each run that is on
    first, last = first[last >= first], last[last >= first]
    if length < 1 or not len(first):
        return np.zeros((4, 2))
    # A run that goes on into other rows also reaches the end of its first row and the start of its last.
    wraps = first // length < last // length
    row_starts = np.concatenate([first[wraps] // length + 1, last[wraps] // length]) * length
    rows, columns = np.divmod(np.concatenate([first, last, row_starts, row_starts - 1]), length)
    pixel_corners = np.column_stack([columns, rows])[:, None] + np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    return quads.rectangle_around(pixel_corners.reshape(-1, 2).astype(np.float64))


def around_coco_mask(mask: dict[str, Any]) -> Floats:
    """(4, 2) corners around one of COCO's masks, which go column by column."""
    runs = _expanded(mask["counts"]) if isinstance(mask["counts"], str) else mask["counts"]
    return around_runs(runs, mask["size"][0])[::-1, ::-1]


def _expanded(counts: str) -> list[int]:
    """COCO's compressed runs. A character holds five bits of a signed number, and a sixth if more of it follow."""
    runs: list[int] = []
    value = bits = 0
    for code in (ord(character) - ord("0") for character in counts):
        value, bits = value | (code & 0b11111) << bits, bits + 5
        if not code & 0b100000:
            value -= 1 << bits if code & 0b10000 else 0
            runs.append(value + runs[-2] if len(runs) > 2 else value)  # from the fourth on, a difference is stored
            value = bits = 0
    return runs
