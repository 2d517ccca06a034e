"""The fused steps of ASFF and CBAM on the GPU. `skysift.models.fused.FusedOps` defines them.

Arrays have shape (B, C, H, W), are all float16 or all float32, and may have any strides; channels-last is the fast
layout. Given `out` and `stream`, an operation only enqueues one kernel, so it can be captured in a CUDA graph.

Each returns `out`, or without it a new channels-last array. Each raises `OptionError` for a wrong shape, type or
device, and `BackendError` if CUDA fails.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral

from skysift.errors import OptionError
from skysift.ops.arrays import REALS, TYPE_CODES, CudaArray, DeviceArray, view
from skysift.ops.launch import Launch, Stream, launching
from skysift.ops.native import cuda

MAX_ELEMENTS = 2**31 - 1
"""The kernels' offsets are 32-bit."""
SPLIT_PIXELS, MAX_SPLIT_BLOCKS = 1024, 256
"""A global pool gives a block this many pixels or more, and splits a batch into at most this many parts."""


def asff_fuse(
    sources: Sequence[CudaArray],
    logits: Sequence[CudaArray],
    factors: Sequence[int],
    *,
    out: CudaArray | None = None,
    stream: Stream | None = None,
) -> CudaArray:
    """The sum of the sources weighted by the softmax of their one-channel logits, each pair `factor` times coarser."""
    if not 1 <= len(sources) == len(logits) == len(factors) <= cuda.MAX_SOURCES:
        raise OptionError(f"sources, logits and factors must have one length, from 1 to {cuda.MAX_SOURCES}")
    factors = [_checked_int(factor, "each factor") for factor in factors]
    operands = _Operands(sources[0], "sources[0]")
    batch, channels, rows, columns = operands.shape
    shape = (batch, channels, rows * factors[0], columns * factors[0])
    values, weights = [], []
    for index, factor in enumerate(factors):
        coarse = _coarser(shape, factor)
        values.append(operands.read(sources[index], f"sources[{index}]", coarse) if index else operands.first)
        weights.append(operands.read(logits[index], f"logits[{index}]", (batch, 1, *coarse[2:])))
    with operands.writing([out], shape, stream) as (launch, (out,), (target,)):
        cuda.asff_fuse(operands.type, values, weights, factors, target, launch.stream)
    return out


def cbam_channel_pool(
    x: CudaArray,
    cell: int = 1,
    window: int = 0,
    *,
    out: Sequence[CudaArray] | None = None,
    stream: Stream | None = None,
) -> tuple[CudaArray, CudaArray]:
    """The mean and the maximum of each channel, for each `cell` x `cell` block, over `window` x `window` blocks.

    A window is centred on its block and ends at the map's edge. With `window` 0 the map is one block.
    """
    cell, window = _checked_int(cell, "cell"), _checked_int(window, "window", least=0)
    if window and window % 2 == 0:
        raise OptionError(f"window must be odd or 0, not {window}")
    if out is not None and len(out) != 2:
        raise OptionError("out must be two arrays, for the mean and the maximum")
    operands = _Operands(x, "x")
    batch, channels, rows, columns = operands.shape
    if not window and not rows * columns:
        raise OptionError("x has no pixels to pool")
    shape = _coarser(operands.shape, cell) if window else (batch, channels, 1, 1)
    may_split = not window and out is None and batch > 0
    splits = max(min(rows * columns // SPLIT_PIXELS, MAX_SPLIT_BLOCKS // batch), 1) if may_split else 1
    with operands.writing([None, None] if out is None else out, shape, stream) as (launch, (mean, peak), targets):
        partial = DeviceArray.contiguous(0, (batch, splits, channels, 2), "float32")
        if splits > 1:
            partial = view(launch.empty(partial), "scratch")
        cuda.cbam_channel_pool(
            operands.type, operands.first, cell, window, targets[0], targets[1], splits, partial.pointer, launch.stream
        )
    return mean, peak


def cbam_spatial_pool(
    x: CudaArray, gate: CudaArray, cell: int = 1, *, out: CudaArray | None = None, stream: Stream | None = None
) -> CudaArray:
    """(B, 2, H, W): the mean and the maximum over channels of `x` times its block's `gate`.

    `gate` is (B, C, H / cell, W / cell), or (B, C, 1, 1) for one gate over the whole map.
    """
    cell, operands = _checked_int(cell, "cell"), _Operands(x, "x")
    gates = _read_gate(operands, gate, cell)
    with operands.writing([out], (operands.shape[0], 2, *operands.shape[2:]), stream) as (launch, (out,), (target,)):
        cuda.cbam_spatial_pool(operands.type, operands.first, gates, cell, target, launch.stream)
    return out


def cbam_gate(
    x: CudaArray,
    gate: CudaArray,
    logits: CudaArray,
    cell: int = 1,
    *,
    out: CudaArray | None = None,
    stream: Stream | None = None,
) -> CudaArray:
    """`x` times its block's `gate`, times the sigmoid of the (B, 1, H, W) `logits`. `out` may be `x`."""
    cell, operands = _checked_int(cell, "cell"), _Operands(x, "x")
    gates = _read_gate(operands, gate, cell)
    attention = operands.read(logits, "logits", (operands.shape[0], 1, *operands.shape[2:]))
    with operands.writing([out], operands.shape, stream) as (launch, (out,), (target,)):
        cuda.cbam_gate(operands.type, operands.first, gates, attention, cell, target, launch.stream)
    return out


Fields = tuple[int, ...]
"""`Map` in csrc/cuda/ops.h."""


class _Operands:
    """The arrays of one operation, each checked against the first."""

    def __init__(self, array: CudaArray, name: str) -> None:
        first = view(array, name)
        if len(first.shape) != 4 or not first.shape[1]:
            raise OptionError(f"{name} must have shape (B, C, H, W) with at least one channel, not {first.shape}")
        if first.dtype not in REALS:
            raise OptionError(f"{name} must be float16 or float32, not {first.dtype}")
        self.shape, self.type, self._dtype = first.shape, TYPE_CODES[first.dtype], first.dtype
        self._arrays: list[DeviceArray] = []
        self.first = self.read(first, name, first.shape)

    def read(self, array: CudaArray, name: str, shape: tuple[int, ...]) -> Fields:
        seen = view(array, name)
        if seen.shape != shape or seen.dtype != self._dtype:
            raise OptionError(f"{name} must be {self._dtype} of shape {shape}, not {seen.dtype} of shape {seen.shape}")
        if max(seen.span, math.prod(shape)) > MAX_ELEMENTS:
            raise OptionError(f"{name} has 2**31 elements or more: split the batch")
        self._arrays.append(seen)
        # An axis of length 1 gets stride 0, which broadcasts it, and keeps its stride from ruling out wide loads.
        strides = (stride if size > 1 else 0 for size, stride in zip(shape, seen.strides, strict=True))
        return (seen.pointer, *shape, *strides)

    @contextmanager
    def writing(
        self, outputs: Sequence[CudaArray | None], shape: tuple[int, ...], stream: Stream | None
    ) -> Iterator[tuple[Launch, list[CudaArray], list[Fields]]]:
        """Enter the launch, with `outputs` checked, or made channels-last if they are None."""
        targets = [self.read(view(out, "out", writable=True), "out", shape) for out in outputs if out is not None]
        with launching(self._arrays, stream) as launch:
            if len(targets) < len(outputs):
                outputs = [launch.empty(DeviceArray.channels_last(0, shape, self._dtype)) for _ in outputs]
                targets = [self.read(out, "out", shape) for out in outputs]
            yield launch, list(outputs), targets


def _read_gate(operands: _Operands, gate: CudaArray, cell: int) -> Fields:
    seen, whole = view(gate, "gate"), (*operands.shape[:2], 1, 1)
    return operands.read(seen, "gate", whole if seen.shape == whole else _coarser(operands.shape, cell))


def _coarser(shape: tuple[int, ...], factor: int) -> tuple[int, ...]:
    batch, channels, rows, columns = shape
    if rows % factor or columns % factor:
        raise OptionError(f"a map of {rows} x {columns} does not divide into blocks of {factor} x {factor}")
    return batch, channels, rows // factor, columns // factor


def _checked_int(value: int, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or not least <= value <= 2**15:
        raise OptionError(f"{name} must be an integer from {least} to {2**15}, not {value!r}")
    return int(value)
