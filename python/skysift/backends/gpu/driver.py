"""A GPU's context, memory, streams, events and graphs."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

import numpy as np

from skysift.backends.gpu import install
from skysift.errors import BackendError
from skysift.ops.native import cuda, on_device

Enqueue = Callable[[int], object]
"""Puts work on the stream with this handle, and returns without waiting for it."""

OLDEST_CAPABILITY = (7, 5)


class Driver:
    """Does everything through the CUDA runtime in `skysift._cuda`, in the device's primary context.

    A subclass overrides what another library is to own. Pointers and handles are integers, so copies and waits work
    on any library's. Each resource is a context manager, which is entered and left inside `current()`.

    Making one raises `BackendError`, with the cause and its cure, unless skysift's kernels run on that GPU.
    """

    def __init__(self, device: int = 0) -> None:
        _check_versions()
        try:
            count = cuda.device_count()
        except BackendError as error:
            raise BackendError(f"there is no NVIDIA GPU that CUDA can use ({error})") from error
        if device >= count:
            raise BackendError(f"there is no GPU {device}: this machine has {count}, counted from 0")
        self.device = device
        self.gpu, major, minor = cuda.describe_device(device)
        self.capability = (major, minor)
        if self.capability < OLDEST_CAPABILITY:
            raise BackendError(f"{self.gpu} has compute capability {major}.{minor}, and skysift needs 7.5 or later")
        try:
            with on_device(device):  # finds out now, and not after an engine has been built
                cuda.launch_nothing(0)
                cuda.synchronize_stream(0)
        except BackendError as error:
            advice = f"if they lack its code, install skysift again with CUDAARCHS={major}{minor} in the environment"
            raise BackendError(f"skysift's kernels do not run on {self.gpu} ({error}): {advice}") from error

    def current(self) -> AbstractContextManager[object]:
        """Make the context current in this thread, which may be any. Calls can nest."""
        return on_device(self.device)

    def memory(self, size: int) -> AbstractContextManager[int]:
        """A pointer to `size` bytes on the device."""
        return _owned(cuda.allocate(size), cuda.free)

    @contextmanager
    def pinned(self, size: int) -> Iterator[np.ndarray]:
        """`size` page-locked bytes, which kernels can reach at the same address as the host."""
        with _owned(cuda.allocate_pinned(size), cuda.free_pinned) as pointer:
            yield np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(pointer))

    def stream(self) -> AbstractContextManager[int]:
        """A stream that does not wait for the default one."""
        return _owned(cuda.create_stream(), cuda.destroy_stream)

    def event(self) -> AbstractContextManager[int]:
        return _owned(cuda.create_event(), cuda.destroy_event)

    @contextmanager
    def graph(self, work: Enqueue, stream: int) -> Iterator[Enqueue]:
        """Capture `work` on the idle `stream` without running it. The result replays it on any stream."""
        cuda.begin_capture(stream)
        try:
            work(stream)
        except BaseException:
            with suppress(BackendError):  # the first error is the one that explains
                cuda.destroy_graph(cuda.end_capture(stream))
            raise
        with _owned(cuda.end_capture(stream), cuda.destroy_graph) as graph:
            yield partial(cuda.launch_graph, graph)


def _check_versions() -> None:
    if (driver := install.driver_cuda_version()) is None:
        raise BackendError("there is no NVIDIA GPU with a driver")
    try:
        kernels = install.split_version(cuda.RUNTIME_VERSION)
    except BackendError as error:
        raise BackendError(f"{error}: {install.install_advice()}") from error
    if driver[0] < kernels[0]:
        versions = "CUDA {}.{}, and skysift's kernels were built with {}.{}".format(*driver, *kernels)
        raise BackendError(f"the NVIDIA driver is too old, as it runs {versions}: {install.install_advice()}")


@contextmanager
def collector_paused() -> Iterator[None]:
    """Garbage can hold device memory, and freeing that waits for the device."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _owned(handle: int, release: Callable[[int], None]) -> Iterator[int]:
    try:
        yield handle
    finally:
        with suppress(BackendError):  # after a fault every call fails, and the fault has been reported
            release(handle)
