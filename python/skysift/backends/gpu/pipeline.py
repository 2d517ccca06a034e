"""The device pipeline that the GPU back ends share.

    host      fill k + 1           wait for k, read its boxes
    upload                copy k + 1
    compute   network k, decode and NMS k                       network k + 1 ...

The last kernel writes the boxes that were kept straight into pinned memory, so nothing else comes back.
"""

from __future__ import annotations

import math
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import numpy as np

from skysift.backends.gpu.batches import Batcher, checked
from skysift.backends.gpu.buffers import BatchShape, Plan, Pool, Runner, Slot
from skysift.backends.gpu.driver import Driver
from skysift.backends.protocol import Tile
from skysift.core.boxes import Floats, Image
from skysift.core.candidates import Candidates
from skysift.errors import BackendError
from skysift.ops.native import cuda

BATCHES_IN_FLIGHT = 2
MAX_PLANS = 96
"""Plans share their memory, so each costs only a graph and an execution context."""
MAX_IDLE_SLOTS = 8

GPU_LOCK = threading.RLock()
"""One for all pipelines: a process may capture one graph at a time, and freeing memory meanwhile can spoil it."""


class DevicePipeline:
    """A back end's `manifest`, `run` and `close`, for any driver and runner. It closes neither of them.

    Args:
        driver: Owns the memory, streams and graphs.
        runner: Enqueues the network.
        batch: The most tiles in one pass of the network.
        threads: The most threads that copy tiles. None means one for each core, up to a few.
    """

    max_tile, tile_step = 2048, 256

    def __init__(self, driver: Driver, runner: Runner, batch: int = 8, threads: int | None = None) -> None:
        self.manifest, self._driver, self._runner = runner.manifest, driver, runner
        self.uses_graphs = True
        """False once a capture has failed. Networks are then enqueued kernel by kernel."""
        self._batcher = Batcher(self.manifest, batch, threads)
        self._plans: OrderedDict[BatchShape, Plan] = OrderedDict()  # least recently used first
        self._idle: deque[Slot] = deque()
        self._closed = False
        with self._locked(), ExitStack() as resources:
            # Capture has a stream of its own, since other threads may be waiting for events of the other two.
            self._upload, self._compute, self._capture = (resources.enter_context(driver.stream()) for _ in range(3))
            self._pool = resources.enter_context(closing(Pool(driver)))
            self._plan(self._batcher.full_shape)  # sizes the pools, and shows at once if memory is short
            self._resources = resources.pop_all()

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        in_flight: deque[Slot] = deque()
        try:
            for shape, batch in self._batcher.batches(tiles):
                in_flight.append(self._borrow(shape))
                self._submit(in_flight[-1], shape, batch, min_score, nms)
                if len(in_flight) == BATCHES_IN_FLIGHT:
                    yield from self._collect(in_flight.popleft())
            while in_flight:
                yield from self._collect(in_flight.popleft())
        finally:
            self._give_back(in_flight)

    def heads(self, tile: Image) -> list[Floats]:
        """The network's raw outputs for one tile, as float32, to check a model by."""
        pixels = checked(Tile.whole(tile)).padded(self.manifest.padding)
        with self._locked():
            plan = self._plan(BatchShape(1, *pixels.shape[:2]))
            cuda.copy(plan.images.pointer, pixels.ctypes.data, pixels.nbytes, self._compute)
            self._run_network(plan)
            return [replace(head, stream=self._compute).get()[0].astype(np.float32) for head in plan.heads]

    def close(self) -> None:
        """A run that is under way fails at its next batch, and frees its own slots."""
        with GPU_LOCK, self._driver.current():
            if self._closed:
                return
            self._closed = True
            with suppress(BackendError):  # after a fault every call fails, and the fault has been reported
                cuda.synchronize_stream(self._upload)
                cuda.synchronize_stream(self._compute)
            while self._plans:
                self._plans.popitem()[1].close()
            self._trim_idle(0)
            self._resources.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with GPU_LOCK:
            if self._closed:
                raise BackendError("this back end is closed")
            with self._driver.current():
                yield

    def _borrow(self, shape: BatchShape) -> Slot:
        with self._locked():
            self._trim_idle(MAX_IDLE_SLOTS)
            while self._idle:
                if (slot := self._idle.pop()).holds(shape):
                    return slot
                self._free(slot)
            pixels = max(self._batcher.most_pixels, math.prod(shape))
            return Slot(self._driver, self.manifest, self._batcher.most_tiles, pixels)

    def _submit(self, slot: Slot, shape: BatchShape, batch: Sequence[Tile], min_score: float, nms: float) -> None:
        with self._driver.current():
            pixels = slot.start(shape)
        self._batcher.copy(batch, pixels)
        with self._locked():
            # The rows that pad a batch hold stale pixels. They are neither uploaded nor decoded.
            plan = self._plan(self._batcher.padded(shape))
            cuda.copy(slot.staging, pixels.ctypes.data, pixels.nbytes, self._upload)
            cuda.record_event(slot.uploaded, self._upload)
            cuda.wait_event(self._compute, slot.uploaded)
            try:
                cuda.copy(plan.images.pointer, slot.staging, pixels.nbytes, self._compute)
                self._run_network(plan)
                # Outside the graph, which therefore serves every threshold.
                outputs = slot.found.ctypes.data, slot.summaries.ctypes.data
                plan.decoder.enqueue(shape.tiles, min_score, nms, *outputs, self._compute)
            finally:
                cuda.record_event(slot.done, self._compute)

    def _run_network(self, plan: Plan) -> None:
        plan.network(self._compute)
        if self.uses_graphs and not plan.is_captured:
            # Straight after a plain run, since cuDNN's handles and chosen algorithms belong to one thread.
            cuda.synchronize_stream(self._compute)
            try:
                plan.capture(self._driver, self._capture)
            except BackendError:
                self.uses_graphs = False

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
            with GPU_LOCK, self._driver.current():
                self._trim_idle(0)

    def _trim_idle(self, most: int) -> None:
        while len(self._idle) > most:
            self._free(self._idle.popleft())

    def _free(self, slot: Slot) -> None:
        with suppress(BackendError):
            cuda.synchronize_event(slot.done)
        slot.close()

    def _plan(self, shape: BatchShape) -> Plan:
        if shape not in self._plans:
            if len(self._plans) == MAX_PLANS:
                cuda.synchronize_stream(self._compute)
                self._plans.popitem(last=False)[1].close()
            self._plans[shape] = Plan(self._runner, self._pool, shape)
        self._plans.move_to_end(shape)
        return self._plans[shape]
