"""Choosing a GPU operation's device and stream, and allocating its outputs."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from skysift.errors import OptionError
from skysift.ops.arrays import CudaArray, DeviceArray, is_tensor
from skysift.ops.native import cuda, on_device

Stream = Any
"""A CUDA stream: its handle as an integer, or a PyTorch, CuPy or pycuda stream."""


@dataclass(frozen=True)
class Launch:
    stream: int
    first: DeviceArray

    def empty(self, layout: DeviceArray) -> CudaArray:
        """A new array laid out like `layout`: a tensor for a caller who gave tensors, or else a `DeviceArray`."""
        tensor: Any = self.first.owner
        if not is_tensor(tensor):
            return layout.allocated(self.stream)
        torch, device = sys.modules["torch"], self.first.device
        # PyTorch hands freed memory out again in the order of the stream that was current when it was allocated.
        with torch.cuda.stream(None if self.stream == self.first.stream else torch_stream(self.stream, device)):
            dtype = getattr(torch, layout.dtype.name)
            return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device=tensor.device)


@contextmanager
def launching(arrays: Sequence[DeviceArray], stream: Stream | None) -> Iterator[Launch]:
    """Enter the arrays' device. Without a `stream`, work follows whatever is still writing them."""
    devices = {array.device for array in arrays} - {None}
    if len(devices) > 1:
        raise OptionError(f"the arrays must be on one GPU, not on {' and '.join(sorted(map(str, devices)))}")
    with on_device(next(iter(devices), None)):
        yield Launch(_joined_stream(arrays) if stream is None else _handle(stream), arrays[0])


def torch_stream(handle: int, device: int | None) -> Any:
    """PyTorch's object for a stream. CUDA's default stream has the handles 0 and 1."""
    streams = sys.modules["torch"].cuda
    return streams.ExternalStream(handle, device) if handle > 1 else streams.default_stream(device)


def _joined_stream(arrays: Sequence[DeviceArray]) -> int:
    """The first array's stream, made to wait for the others'."""
    first, *others = dict.fromkeys(array.stream for array in arrays if array.stream is not None) or [0]
    for other in others:
        event = cuda.create_event()
        try:
            cuda.record_event(event, other)
            cuda.wait_event(first, event)
        finally:
            cuda.destroy_event(event)
    return first


def _handle(stream: Stream) -> int:
    names = ("cuda_stream", "ptr", "handle")  # PyTorch, CuPy, pycuda
    handle = next((getattr(stream, name) for name in names if hasattr(stream, name)), stream)
    if not isinstance(handle, int) or handle < 0:
        raise OptionError(f"stream must be a CUDA stream or its handle, not {stream!r}")
    return handle
