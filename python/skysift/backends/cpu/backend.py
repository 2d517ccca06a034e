"""The CPU back end: OpenVINO runs the network, and native code decodes and suppresses."""

from __future__ import annotations

import ctypes
import math
import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from skysift import ops
from skysift.backends.cpu.compiled import Compiler, runs_in_bf16
from skysift.backends.cpu.reading import read_network
from skysift.backends.protocol import Settings, Tile
from skysift.core.boxes import Floats, Image
from skysift.core.candidates import Candidates
from skysift.core.cores import usable_cores
from skysift.core.manifest import SIZE_MULTIPLE
from skysift.errors import OptionError
from skysift.zoo import catalog

PRECISIONS = ("int8", "bf16", "fp32")
MAX_TILE = 2304
"""The cost of a pixel is flat up to about here, and larger windows overlap less."""
LARGE_TILE_PIXELS = 2 << 20
"""A larger tile is shared among cores. One for each core would take much memory, and leave cores idle at the end."""
CORES_A_LARGE_TILE = 8
TILES_AHEAD = 4
"""For each tile that runs at one time."""

_IMPORTED_BY = os.getpid()
_OPEN: weakref.WeakSet[CpuBackend] = weakref.WeakSet()
_Requests = queue.SimpleQueue[Any]


class CpuBackend:
    """Runs many small tiles with one core each, which is fastest, and few or large ones on several, which is soonest.

    Raises:
        ModelError: The model cannot be read.
        OptionError: It cannot run in the precision that was asked for.
    """

    name = "cpu"
    tile_step = SIZE_MULTIPLE

    def __init__(self, model: Path, settings: Settings) -> None:
        path = _model_file(model, settings.precision)
        self._network = network = read_network(path)
        self.manifest = network.manifest
        self.max_tile = self.manifest.tile if network.has_self_attention else max(MAX_TILE, self.manifest.tile)
        is_int8 = self.manifest.precision == "int8"
        precision = settings.precision or ("int8" if is_int8 else "fp32")
        if is_int8 != (precision == "int8"):
            raise OptionError(f"{path} holds a model in {self.manifest.precision}, which cannot run in {precision}")
        self.threads = min(settings.threads or usable_cores(), usable_cores())
        self._config: dict[str, object] = {"INFERENCE_NUM_THREADS": self.threads, "ENABLE_CPU_PINNING": False}
        if not is_int8:
            self._config["INFERENCE_PRECISION_HINT"] = "f32" if precision == "fp32" else "bf16"
        self._start()
        _OPEN.add(self)
        self.description = f"{precision} on {self.threads} CPU thread{'s' * (self.threads > 1)}"
        if precision == "bf16" and not runs_in_bf16(self._compile(1, None)):
            self._config["INFERENCE_PRECISION_HINT"] = "f32"
            self.description = f"{self.description.replace('bf16', 'fp32')} (this processor has no bfloat16)"

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        tiles = iter(tiles)
        first, is_short = self._peek(tiles)
        pending: deque[tuple[Future[Candidates], float]] = deque()  # with the share of the cores that each takes
        for tile in chain(first, tiles):
            streams = self._streams_for(tile, is_short)
            pending.append((self._workers.submit(self._detect, tile, streams, min_score, nms), 1 / streams))
            while pending and (pending[0][0].done() or sum(share for _, share in pending) > TILES_AHEAD):
                yield pending.popleft()[0].result()
        for future, _ in pending:
            yield future.result()

    def heads(self, tile: Image) -> list[Floats]:
        """The network's raw outputs for one tile, to check a model by."""
        with self._heads(tile, 1) as heads:
            return [head.copy() for head in heads]

    def close(self) -> None:
        _OPEN.discard(self)
        self._workers.shutdown(cancel_futures=True)
        self._idle.clear()

    def restart_after_fork(self) -> None:
        """A fork copies no threads, and OpenVINO aborts if it frees their owners: so those are never freed."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._compiler, self._idle)))
        self._start()

    def _start(self) -> None:
        self._compiler = Compiler(self._network)
        self._idle: dict[tuple[int, int | None], _Requests] = {}  # by streams and fixed side
        self._compiling = threading.Lock()
        self._workers = ThreadPoolExecutor(self.threads, "skysift-cpu")

    def _peek(self, tiles: Iterator[Tile]) -> tuple[list[Tile], bool]:
        """The first few tiles, and whether they are all, and too few or too unequal to keep a core each busy."""
        first, areas = [], []
        for tile in tiles:
            first.append(tile)
            areas.append(math.prod(tile.shape))
            if areas[-1] > LARGE_TILE_PIXELS or sum(areas) >= max(areas) * self.threads:
                return first, False
        return first, True

    def _streams_for(self, tile: Tile, is_short: bool) -> int:
        """How many such tiles run at one time."""
        if is_short or os.getpid() != _IMPORTED_BY:  # one stream runs on its caller, and needs no thread of OpenVINO
            return 1
        return (
            math.ceil(self.threads / CORES_A_LARGE_TILE) if math.prod(tile.shape) > LARGE_TILE_PIXELS else self.threads
        )

    def _detect(self, tile: Tile, streams: int, min_score: float, nms: float) -> Candidates:
        with self._heads(tile.padded(self.manifest.padding), streams) as heads:
            found = Candidates(*ops.decode(heads, self.manifest, min_score))
        return found.take(ops.nms(*found, nms, self.manifest.nms_metric))

    @contextmanager
    def _heads(self, tile: Image, streams: int) -> Iterator[list[Floats]]:
        """Views of a request's own buffers, which the next tile overwrites."""
        # A network for one shape is a sixth faster, but compiling it costs as much as dozens of tiles. It also rounds
        # differently, so the shape alone decides, or a result would depend on the images before it.
        height, width = tile.shape[:2]
        idle = self._requests(streams, width if width == height == self.max_tile else None)
        request = idle.get()
        try:
            yield [head[0] for head in request.infer(tile[None], share_inputs=True, share_outputs=True).to_tuple()]
        finally:
            idle.put(request)

    def _requests(self, streams: int, side: int | None) -> _Requests:
        with self._compiling:
            if (streams, side) not in self._idle:
                compiled, idle = self._compile(streams, side), _Requests()
                for _ in range(streams):
                    idle.put(compiled.create_infer_request())
                self._idle[streams, side] = idle
            return self._idle[streams, side]

    def _compile(self, streams: int, side: int | None) -> Any:
        return self._compiler.compile(side, {**self._config, "NUM_STREAMS": str(streams)})


def _model_file(model: Path, precision: str | None) -> Path:
    if precision not in (None, *PRECISIONS):
        raise OptionError(f"precision on the CPU must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    int8 = precision == "int8" or (precision is None and (model / catalog.INT8_FILE).is_file())
    return catalog.file_of(model, catalog.INT8_FILE if int8 else catalog.FLOAT_FILE)


def _restart_all() -> None:
    for backend in _OPEN:
        backend.restart_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
