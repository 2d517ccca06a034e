"""The device pipeline that the GPU back ends share.

    host      fill k + 1           wait for k, read its boxes
    upload                copy k + 1
    compute   network k, decode and NMS k                       network k + 1 ...

The last kernel writes the boxes that were kept straight into pinned memory, so nothing else comes back.
"""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import groupby, islice

import numpy as np

from skysift.backends.gpu.buffers import Plan, Runner, Shape, Slot, shape_of
from skysift.backends.gpu.driver import Driver
from skysift.backends.protocol import Tile
from skysift.core.boxes import Floats, Image
from skysift.core.candidates import Candidates
from skysift.core.manifest import SIZE_MULTIPLE
from skysift.errors import BackendError, OptionError
from skysift.ops.detection import enqueue_detection
from skysift.ops.native import cuda

TILE_PIXELS = 1024 * 1024
"""Larger tiles go in smaller batches, so that memory stays that of a full batch of this size."""
IN_FLIGHT = 2
MAX_PLANS, MAX_IDLE_SLOTS = 8, 8

ENQUEUING = threading.RLock()
"""One for all pipelines: a process may capture one graph at a time, and freeing memory meanwhile can spoil it."""


class DevicePipeline:
    """A back end's `manifest`, `run` and `close`, for any driver and runner. It closes neither of them."""

    def __init__(self, driver: Driver, runner: Runner, batch: int = 8, graphs: bool = True) -> None:
        if batch < 1:
            raise OptionError(f"batch must be at least 1, not {batch}")
        self.manifest, self._driver, self._runner, self._batch = runner.manifest, driver, runner, batch
        self._plans: OrderedDict[Shape, Plan] = OrderedDict()  # least recently used first
        self._idle: deque[Slot] = deque()
        self._closed, self.max_tile, self.tile_step = False, 2048, 256
        with driver.current(), ExitStack() as streams:
            self._upload, self._compute = (streams.enter_context(driver.stream()) for _ in range(2))
            # Capture has a stream of its own, since other threads may be waiting for events of the other two.
            self._capture = streams.enter_context(driver.stream()) if graphs else None
            self._streams = streams.pop_all()

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        flying: deque[Slot] = deque()
        try:
            for batch in self._batches(tile.padded(self.manifest.padding) for tile in tiles):
                flying.append(self._borrow(shape_of(batch)))
                self._submit(flying[-1], batch, min_score, nms)
                if len(flying) == IN_FLIGHT:
                    yield from self._collect(flying.popleft())
            while flying:
                yield from self._collect(flying.popleft())
        finally:
            self._give_back(flying)

    def heads(self, tile: Image) -> list[Floats]:
        """The network's raw outputs for one tile, as float32, to check a model by."""
        pixels = np.ascontiguousarray(_checked(tile))
        with self._enqueuing():
            plan = self._plan(shape_of([pixels]))
            cuda.copy(plan.images.pointer, pixels.ctypes.data, pixels.nbytes, self._compute)
            plan.run(self._compute, self._capture)
            return [replace(head, stream=self._compute).get()[0].astype(np.float32) for head in plan.heads]

    def close(self) -> None:
        """A run that is under way fails at its next batch, and frees its own slots."""
        with ENQUEUING, self._driver.current():
            if self._closed:
                return
            self._closed = True
            with suppress(BackendError):  # after a fault every call fails, and the fault has been reported
                cuda.synchronize_stream(self._upload)
                cuda.synchronize_stream(self._compute)
            while self._plans:
                self._plans.popitem()[1].close()
            self._trim_idle(0)
            self._streams.close()

    def _batches(self, tiles: Iterable[Image]) -> Iterator[list[Image]]:
        for (height, width, _), alike in groupby(map(_checked, tiles), lambda tile: tile.shape):
            size = min(max(self._batch * TILE_PIXELS // (height * width), 1), self._batch)
            while batch := list(islice(alike, size)):
                yield batch

    @contextmanager
    def _enqueuing(self) -> Iterator[None]:
        with ENQUEUING:
            if self._closed:
                raise BackendError("this back end is closed")
            with self._driver.current():
                yield

    def _borrow(self, shape: Shape) -> Slot:
        with self._enqueuing():
            self._trim_idle(MAX_IDLE_SLOTS)
            while self._idle:
                if (slot := self._idle.pop()).holds(shape):
                    return slot
                self._retire(slot)
            return Slot(self._driver, self.manifest, shape)

    def _submit(self, slot: Slot, batch: Sequence[Image], min_score: float, nms: float) -> None:
        with self._driver.current():
            slot.fill(batch)
        with self._enqueuing():
            plan = self._plan(slot.shape)
            cuda.copy(slot.staging, slot.pixels.ctypes.data, plan.images.nbytes, self._upload)
            cuda.record_event(slot.uploaded, self._upload)
            cuda.wait_event(self._compute, slot.uploaded)
            try:
                cuda.copy(plan.images.pointer, slot.staging, plan.images.nbytes, self._compute)
                plan.run(self._compute, self._capture)
                # Outside the graph, which therefore serves every threshold.
                enqueue_detection(
                    plan.heads,
                    self.manifest,
                    min_score,
                    nms,
                    workspace=plan.workspace,
                    found=slot.found.ctypes.data,
                    summaries=slot.summaries.ctypes.data,
                    stream=self._compute,
                )
            finally:
                cuda.record_event(slot.done, self._compute)

    def _collect(self, slot: Slot) -> list[Candidates]:
        try:
            with self._driver.current():
                return slot.results()
        finally:
            self._give_back([slot])

    def _give_back(self, slots: Iterable[Slot]) -> None:
        """While open, this takes no lock and calls no CUDA: the garbage collector can end a run at any moment."""
        self._idle.extend(slots)
        if self._closed and self._idle:
            with ENQUEUING, self._driver.current():
                self._trim_idle(0)

    def _trim_idle(self, most: int) -> None:
        while len(self._idle) > most:
            self._retire(self._idle.popleft())

    def _retire(self, slot: Slot) -> None:
        with suppress(BackendError):
            cuda.synchronize_event(slot.done)
        slot.close()

    def _plan(self, shape: Shape) -> Plan:
        if shape not in self._plans:
            if len(self._plans) == MAX_PLANS:
                cuda.synchronize_stream(self._compute)
                self._plans.popitem(last=False)[1].close()
            self._plans[shape] = Plan(self._driver, self._runner, shape)
        self._plans.move_to_end(shape)
        return self._plans[shape]


def _checked(tile: Image) -> Image:
    sides = tile.shape[:2]
    if tile.dtype != np.uint8 or tile.shape[2:] != (3,) or any(side == 0 or side % SIZE_MULTIPLE for side in sides):
        wanted = f"uint8 (H, W, 3) with sides that are multiples of {SIZE_MULTIPLE}"
        raise OptionError(f"a tile must be {wanted}, not {tile.dtype} {tile.shape}")
    return tile
