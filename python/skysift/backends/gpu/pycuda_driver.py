"""pycuda as the owner of the context, memory and streams of the `tensorrt` back end, where it is installed."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from skysift.backends.gpu.driver import Driver
from skysift.errors import BackendError

NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING, which pycuda has no name for


@functools.cache
def _primary_context(pycuda: Any, device: int) -> Any:
    """The context that the CUDA runtime, and so TensorRT, PyTorch and our kernels, use too.

    One object for each device: pycuda frees a resource from another thread only if that very object is current.
    The first call is always under the pipeline's lock, so two threads cannot make two.
    """
    pycuda.init()
    return pycuda.Device(device).retain_primary_context()


class PycudaDriver(Driver):
    """Events and graphs stay with the base class, since pycuda shows neither as a handle. Raises `ImportError`."""

    def __init__(self, device: int = 0) -> None:
        self._pycuda: Any = importlib.import_module("pycuda.driver")
        super().__init__(device)

    @contextmanager
    def current(self) -> Iterator[None]:
        try:
            context = _primary_context(self._pycuda, self.device)
            context.push()
            try:
                yield
            finally:
                context.pop()  # pycuda aborts the process if a thread ends with a context still pushed
        except self._pycuda.Error as error:
            raise BackendError(f"CUDA failed on {self.gpu}: {error}") from error

    @contextmanager
    def memory(self, size: int) -> Iterator[int]:
        allocation = self._pycuda.mem_alloc(max(size, 1))
        try:
            yield int(allocation)
        finally:
            allocation.free()

    @contextmanager
    def pinned(self, size: int) -> Iterator[np.ndarray]:
        array = self._pycuda.pagelocked_empty(size, np.uint8, mem_flags=self._pycuda.host_alloc_flags.DEVICEMAP)
        try:
            yield array
        finally:
            array.base.free()

    @contextmanager
    def stream(self) -> Iterator[int]:
        stream = self._pycuda.Stream(NON_BLOCKING)
        try:
            yield stream.handle
        finally:
            del stream  # pycuda destroys it with its last reference, which must go while the context is current
