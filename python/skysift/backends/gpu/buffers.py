"""The device pipeline's memory: a `Plan` for each shape of batch, and a `Slot` for each batch in flight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from skysift.backends.gpu.driver import Driver, Enqueue, collector_paused
from skysift.core.candidates import Candidates
from skysift.core.manifest import Manifest
from skysift.errors import ModelError
from skysift.ops import DeviceArray, detection
from skysift.ops.native import cuda

ALIGNMENT = 256
"""In bytes: what TensorRT asks of its tensors."""
POOL_GROWTH = 1.5


class BatchShape(NamedTuple):
    tiles: int
    height: int
    width: int


class Runner(Protocol):
    """A network on the GPU. The pipeline calls it from one thread at a time, with the driver's context current."""

    manifest: Manifest
    head_dtype: str
    """"float16" or "float32"."""

    def bind(self, images: DeviceArray, heads: Sequence[DeviceArray]) -> AbstractContextManager[Enqueue]:
        """Prepare to run uint8 (B, H, W, 3) `images` into contiguous (B, H / stride, W / stride, channels) `heads`.

        Many bindings are alive at once. Their work never overlaps, so they can share memory. A binding's second call
        is captured as a graph, straight after the first and in the same thread, and should neither allocate nor wait.
        """


class Pool:
    """Device memory that is shared by work that never overlaps.

    Graphs hold its addresses, so a block that has become too small is kept until `close`. Asking first for the
    largest usual size therefore keeps it to one block.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver, self._blocks = driver, ExitStack()
        self._pointer = self._size = 0

    def at_least(self, size: int) -> int:
        """A pointer to `size` bytes or more."""
        if size > self._size:
            size = max(size, int(self._size * POOL_GROWTH))
            self._pointer, self._size = self._blocks.enter_context(self._driver.memory(size)), size
        return self._pointer

    def close(self) -> None:
        self._blocks.close()


class Plan:
    """The network and the decoding of its heads, for one shape of batch. Its buffers lie in `pool` and never move."""

    def __init__(self, runner: Runner, pool: Pool, shape: BatchShape) -> None:
        head_shapes = detection.head_shapes(runner.manifest, *shape)
        layouts = [((*shape, 3), "uint8"), *((head, runner.head_dtype) for head in head_shapes)]
        sizes = [DeviceArray.contiguous(0, *layout).nbytes for layout in layouts]
        *offsets, end = accumulate((math.ceil(size / ALIGNMENT) * ALIGNMENT for size in sizes), initial=0)
        start = pool.at_least(end + detection.workspace_bytes(head_shapes))
        self.images, *self.heads = (
            DeviceArray.contiguous(start + offset, *layout) for offset, layout in zip(offsets, layouts, strict=True)
        )
        self.decoder = detection.HeadDecoder(self.heads, runner.manifest, workspace=start + end)
        self.is_captured = False
        self._resources = ExitStack()
        self.network: Enqueue = self._resources.enter_context(runner.bind(self.images, self.heads))

    def capture(self, driver: Driver, idle_stream: int) -> None:
        """Make `network` replay a CUDA graph. After a `BackendError`, it is as it was."""
        with collector_paused():
            self.network = self._resources.enter_context(driver.graph(self.network, idle_stream))
        self.is_captured = True

    def close(self) -> None:
        self._resources.close()


class Slot:
    """What one batch needs on its way to the device and back. It serves any batch that `holds` accepts."""

    def __init__(self, driver: Driver, manifest: Manifest, most_tiles: int, most_pixels: int) -> None:
        self._manifest, self._most_pixels = manifest, most_pixels
        self.shape = BatchShape(0, 0, 0)
        """Of the batch that is in it."""
        most_boxes = sum(most_pixels // stride**2 for stride in manifest.strides)
        with ExitStack() as resources:
            own = resources.enter_context
            self.pixels, self.staging = own(driver.pinned(most_pixels * 3)), own(driver.memory(most_pixels * 3))
            self.found = own(driver.pinned(most_boxes * detection.DETECTION.itemsize)).view(detection.DETECTION)
            self.summaries = own(driver.pinned(most_tiles * detection.SUMMARY.itemsize)).view(detection.SUMMARY)
            self.uploaded, self.done = own(driver.event()), own(driver.event())
            self._resources = resources.pop_all()

    def holds(self, shape: BatchShape) -> bool:
        return math.prod(shape) <= self._most_pixels

    def start(self, shape: BatchShape) -> np.ndarray:
        """The pinned (tiles, height, width, 3) array that the next batch's pixels go into."""
        cuda.synchronize_event(self.done)  # an abandoned run may have left work behind
        self.shape = shape
        return self.pixels[: math.prod(shape) * 3].reshape(*shape, 3)

    def results(self) -> list[Candidates]:
        """Wait for the batch, and copy each tile's boxes out of pinned memory."""
        cuda.synchronize_event(self.done)
        cells, results = detection.count_cells(detection.head_shapes(self._manifest, *self.shape)), []
        for tile, (kept, invalid) in enumerate(self.summaries[: self.shape.tiles].tolist()):
            if invalid:
                raise ModelError("the network gave boxes that are not finite: if float16 overflowed, use fp32")
            rows = self.found[tile * cells : tile * cells + kept]
            results.append(Candidates(rows["box"].copy(), rows["score"].copy(), rows["class_id"].astype(np.int64)))
        return results

    def close(self) -> None:
        self._resources.close()
