"""A small tile with the CPU's outputs for it: the test that a GPU must pass before it is used."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skysift.core.boxes import Floats, Image

TOLERANCE = {"fp32": 0.01, "fp16": 0.06, "int8": 0.4}
"""The largest `Probe.error` that rounding explains.

Sums kept in float16, which TensorRT may choose, give up to 2% with the shipped models. A wrong layer gives far more.
"""


@dataclass(frozen=True)
class Probe:
    tile: Image
    heads: Sequence[Floats]

    def error(self, heads: Sequence[Floats]) -> float:
        """The root mean square difference as a share of the spread, averaged over the worst head's channels."""
        if [head.shape for head in heads] != [head.shape for head in self.heads]:
            return np.inf
        shares = []
        for ours, exact in zip(heads, self.heads, strict=True):
            difference = np.sqrt(np.square(ours.astype(np.float32) - exact).mean((0, 1)))
            shares.append(difference / np.maximum(exact.std((0, 1)), 0.5))  # a flat channel has no spread to go by
        return float(np.nan_to_num(np.mean(shares, 1).max(), nan=np.inf))

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, self.tile, *self.heads)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Probe:
        tile, *heads = np.load(io.BytesIO(content)).values()
        return cls(tile, heads)
