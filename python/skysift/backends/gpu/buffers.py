"""The device pipeline's memory: a `Plan` for each shape of batch, and a `Slot` for each batch in flight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from skysift.backends.gpu.driver import Driver, Enqueue, collector_paused
from skysift.core.boxes import Image
from skysift.core.candidates import Candidates
from skysift.core.manifest import Manifest
from skysift.errors import ModelError
from skysift.ops import DeviceArray, detection
from skysift.ops.native import cuda

Shape = tuple[int, int, int]
"""Of a batch: tiles, height, width."""


class Runner(Protocol):
    """A network on the GPU. The pipeline calls it from one thread at a time, with the driver's context current."""

    manifest: Manifest
    head_dtype: str
    """"float16" or "float32"."""

    def bind(self, images: DeviceArray, heads: Sequence[DeviceArray]) -> AbstractContextManager[Enqueue]:
        """What runs uint8 (B, H, W, 3) `images` into one contiguous (B, H / s, W / s, channels) head for each stride.

        Several bindings are alive at once, but their work never overlaps. The third call of a binding is captured as
        a graph, straight after the second and in the same thread, and must neither allocate nor wait.
        """


class Plan:
    """The network at one shape, with buffers that never move."""

    def __init__(self, driver: Driver, runner: Runner, shape: Shape) -> None:
        self._driver, self._runs = driver, 0
        with ExitStack() as resources:

            def array(shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
                layout = DeviceArray.contiguous(0, shape, dtype)
                return replace(layout, pointer=resources.enter_context(driver.memory(layout.nbytes)))

            head_shapes = detection.head_shapes(runner.manifest, *shape)
            self.images = array((*shape, 3), "uint8")
            self.heads = [array(head, runner.head_dtype) for head in head_shapes]
            self.workspace = resources.enter_context(driver.memory(detection.workspace_bytes(head_shapes)))
            self._network = resources.enter_context(runner.bind(self.images, self.heads))
            self._resources = resources.pop_all()

    def run(self, stream: int, spare_stream: int | None) -> None:
        """Enqueue the network. A shape that comes a second time is captured on `spare_stream`, if there is one."""
        self._network(stream)
        self._runs += 1
        if self._runs == 2 and spare_stream is not None:
            # Straight after a plain run, since cuDNN's handles and chosen algorithms belong to one thread.
            cuda.synchronize_stream(stream)
            with collector_paused():
                self._network = self._resources.enter_context(self._driver.graph(self._network, spare_stream))

    def close(self) -> None:
        self._resources.close()


class Slot:
    """One batch's way to the device and back. It serves any batch with no more tiles and pixels than `shape`."""

    def __init__(self, driver: Driver, manifest: Manifest, shape: Shape) -> None:
        self._manifest, self._room, self.shape = manifest, shape, shape
        size = math.prod(shape) * 3
        with ExitStack() as resources:
            own = resources.enter_context
            self.pixels, self.staging = own(driver.pinned(size)), own(driver.memory(size))
            self.found = own(driver.pinned(shape[0] * self._cells() * detection.DETECTION.itemsize))
            self.summaries = own(driver.pinned(shape[0] * detection.SUMMARY.itemsize))
            self.uploaded, self.done = own(driver.event()), own(driver.event())
            self._resources = resources.pop_all()

    def holds(self, shape: Shape) -> bool:
        return shape[0] <= self._room[0] and math.prod(shape) <= math.prod(self._room)

    def fill(self, tiles: Sequence[Image]) -> None:
        cuda.synchronize_event(self.done)  # an abandoned run may have left work behind
        self.shape = shape_of(tiles)
        np.stack(tiles, out=self.pixels[: math.prod(self.shape) * 3].reshape(*self.shape, 3))

    def results(self) -> list[Candidates]:
        """Wait for the batch, and copy its boxes out."""
        cuda.synchronize_event(self.done)
        count, cells = self.shape[0], self._cells()
        summaries = self.summaries.view(detection.SUMMARY)[:count]
        if summaries["invalid"].any():
            raise ModelError("the network gave boxes that are not finite: if float16 overflowed, use precision fp32")
        tiles = self.found.view(detection.DETECTION)[: count * cells].reshape(count, cells)
        kept = [rows[:length] for rows, length in zip(tiles, summaries["kept"], strict=True)]
        return [
            Candidates(rows["box"].copy(), rows["score"].copy(), rows["class_id"].astype(np.int64)) for rows in kept
        ]

    def close(self) -> None:
        self._resources.close()

    def _cells(self) -> int:
        return detection.count_cells(detection.head_shapes(self._manifest, *self.shape))


def shape_of(tiles: Sequence[Image]) -> Shape:
    return len(tiles), tiles[0].shape[0], tiles[0].shape[1]
