"""The CPU back end: OpenVINO runs the network, and native code decodes and suppresses."""

from __future__ import annotations

import io
import os
import queue
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from skysift import ops
from skysift.backends.cpu.compiled import Compiler
from skysift.backends.protocol import Settings, Tile
from skysift.core.boxes import Floats, Image
from skysift.core.candidates import Candidates
from skysift.core.manifest import METADATA_KEY, SIZE_MULTIPLE, Manifest
from skysift.core.telemetry import import_openvino
from skysift.errors import ModelError, OptionError
from skysift.zoo import catalog

ov = import_openvino()
# OpenVINO's bindings look NumPy up on first use, and drop the GIL inside a C++ lock to do so. Two threads
# that meet there deadlock, so the first use is here.
ov.Tensor(np.zeros(1, ov.Type.u8.to_dtype()), shared_memory=True).data.sum()

PRECISIONS = ("int8", "bf16", "fp32")
FIXED_MULTIPLE = 256
"""Square tiles whose side is a multiple of this, or the model's own, get a network compiled for just that shape, which
OpenVINO fuses better. Other shapes share one network, since a compilation costs as much as dozens of tiles."""


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _model_file(model: Path, precision: str | None) -> Path:
    if precision not in (None, *PRECISIONS):
        raise OptionError(f"precision on the CPU must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    int8 = precision == "int8" or (precision is None and (model / catalog.INT8_FILE).is_file())
    return catalog.file_of(model, catalog.INT8_FILE if int8 else catalog.FLOAT_FILE)


def _read_onnx(path: Path) -> tuple[Any, Manifest, bytes]:
    """The OpenVINO model of an ONNX file, its manifest, and the bytes that it was made from."""
    # A run folder's INT8 file is ready as it is, which spares the usual start the import of `onnx`.
    try:
        source = path.read_bytes() if path.name == catalog.INT8_FILE else _in_plain_operators(path)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    # By name: `Core.read_model` would try every other framework's reader on a damaged file.
    reader = ov.frontend.FrontEndManager().load_by_framework("onnx")
    try:
        model = reader.convert(reader.load(io.BytesIO(source)))
    except Exception as error:  # OpenVINO's front-end errors share no narrower base
        raise ModelError(f"{path} is damaged or is not an ONNX model") from error
    key = ["framework", METADATA_KEY]
    manifest = Manifest.from_json(model.get_rt_info(key).astype(str) if model.has_rt_info(key) else None, path)
    return model, manifest, source


def _in_plain_operators(path: Path) -> bytes:
    """OpenVINO does not read local functions."""
    from skysift.zoo import onnx_model, ultralytics

    return onnx_model.inlined(ultralytics.load(path)[0]).SerializeToString()


class CpuBackend:
    """Runs many tiles with one core each, which is fastest, and a lone tile on all cores, which is soonest."""

    name = "cpu"
    max_tile, tile_step = 2304, SIZE_MULTIPLE

    def __init__(self, model: Path, settings: Settings) -> None:
        path = _model_file(model, settings.precision)
        network, self.manifest, source = _read_onnx(path)
        is_int8 = self.manifest.precision == "int8"
        precision = settings.precision or ("int8" if is_int8 else "fp32")
        if is_int8 != (precision == "int8"):
            raise OptionError(f"{path} holds a model in {self.manifest.precision}, which cannot run in {precision}")
        self._compiler = Compiler(ov.Core(), network, source)
        self.threads = min(settings.threads or _usable_cores(), _usable_cores())
        self._config: dict[str, object] = {"INFERENCE_NUM_THREADS": self.threads, "ENABLE_CPU_PINNING": False}
        if not is_int8:
            self._config["INFERENCE_PRECISION_HINT"] = "f32" if precision == "fp32" else "bf16"
        self.description = f"{precision} on {self.threads} CPU thread{'s' * (self.threads > 1)}"
        self._workers = ThreadPoolExecutor(self.threads, "skysift-cpu")
        self._idle: dict[tuple[int, int | None], queue.SimpleQueue[Any]] = {}  # requests, by streams and fixed side
        self._compiling = threading.Lock()

    def run(self, tiles: Iterable[Tile], min_score: float, nms: float) -> Iterator[Candidates]:
        tiles = iter(tiles)
        first = list(islice(tiles, 2))
        if len(first) == 1:
            yield self._detect(first[0], 1, min_score, nms)
            return
        pending: deque[Future[Candidates]] = deque()
        for tile in chain(first, tiles):
            pending.append(self._workers.submit(self._detect, tile, self.threads, min_score, nms))
            while pending and (pending[0].done() or len(pending) > 4 * self.threads):
                yield pending.popleft().result()
        for future in pending:
            yield future.result()

    def heads(self, tile: Image) -> list[Floats]:
        """The network's raw outputs for one tile, to check a model by."""
        with self._heads(tile, 1) as heads:
            return [head.copy() for head in heads]

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)
        self._idle.clear()

    def _detect(self, tile: Tile, streams: int, min_score: float, nms: float) -> Candidates:
        with self._heads(tile.padded(self.manifest.padding), streams) as heads:
            found = Candidates(*ops.decode(heads, self.manifest, min_score))
        return found.take(ops.nms(*found, nms, self.manifest.nms_metric))

    @contextmanager
    def _heads(self, tile: Image, streams: int) -> Iterator[list[Floats]]:
        """Views of a request's own buffers, which the next tile overwrites."""
        height, width = tile.shape[:2]
        fixed = width == height and (width % FIXED_MULTIPLE == 0 or width == self.manifest.tile)
        idle = self._requests(streams, width if fixed else None)
        request = idle.get()
        try:
            yield [head[0] for head in request.infer(tile[None], share_inputs=True, share_outputs=True).to_tuple()]
        finally:
            idle.put(request)

    def _requests(self, streams: int, side: int | None) -> queue.SimpleQueue[Any]:
        with self._compiling:
            if (streams, side) not in self._idle:
                compiled = self._compiler.compile(side, {**self._config, "NUM_STREAMS": str(streams)})
                self._idle[streams, side] = queue.SimpleQueue()
                for _ in range(streams):
                    self._idle[streams, side].put(compiled.create_infer_request())
            return self._idle[streams, side]
