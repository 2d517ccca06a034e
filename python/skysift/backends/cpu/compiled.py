"""Compiling a network for this processor, once: loading the result is five times as quick.

OpenVINO's own cache is not used, because it writes in place, where another process may be reading.
"""

from __future__ import annotations

import hashlib
import io
import os
import platform
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import platformdirs

from skysift.backends.cpu.reading import Network, ov
from skysift.core.files import write_atomically
from skysift.errors import OutputError

CACHE_BYTES = 256 << 20
LARGEST_CACHED_MODEL = CACHE_BYTES // 8
_CAP_WITH_BF16 = re.compile("BF16|FP16|AMX|AVX10|^(ALL|DEFAULT|)$", re.IGNORECASE)
_DIGEST_BYTES = hashlib.sha256().digest_size


class Compiler:
    """Calls OpenVINO only when it first compiles."""

    def __init__(self, network: Network) -> None:
        self._model, self._source = network.model, network.source

    @cached_property
    def _core(self) -> Any:
        return ov.Core()

    @cached_property
    def _identity(self) -> object:
        core = self._core
        # What is stored suits one processor's instructions, and a home folder may be shared between machines.
        processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        version = core.get_versions("CPU")["CPU"].build_number
        return hashlib.sha256(self._source).hexdigest(), version, platform.node(), processor, _caps()

    def compile(self, side: int | None, config: dict[str, object]) -> Any:
        """For square tiles of `side` px, or for any size."""
        if not all(_CAP_WITH_BF16.search(cap) for _, cap in _caps()):
            # OpenVINO picks bfloat16 by the processor's flags even so, and some networks then give noise.
            config = {**config, "INFERENCE_PRECISION_HINT": "f32"}
        name = hashlib.sha256(repr((self._identity, side, config)).encode()).hexdigest()[:32]
        path = platformdirs.user_cache_path("skysift") / "cpu" / name
        with suppress(OSError, RuntimeError):
            stored = path.read_bytes()
            if hashlib.sha256(blob := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                return self._core.import_model(io.BytesIO(blob), "CPU", config)
        compiled = self._compile_anew(side, config)
        if len(self._source) <= LARGEST_CACHED_MODEL:
            with suppress(OutputError, OSError):  # without a cache, it is only compiled again next time
                blob = compiled.export_model().getvalue()
                write_atomically(path, hashlib.sha256(blob).digest() + blob)
                _drop_oldest(path.parent)
        return compiled

    def _compile_anew(self, side: int | None, config: dict[str, object]) -> Any:
        model = self._model.clone()
        if side is not None:
            model.reshape([1, side, side, 3])
        try:
            return self._core.compile_model(model, "CPU", config)
        except RuntimeError:  # a layer may have no bfloat16 kernel for this processor
            return self._core.compile_model(model, "CPU", {**config, "INFERENCE_PRECISION_HINT": "f32"})


def runs_in_bf16(compiled: Any) -> bool:
    """By the layers themselves: the precision that a model is compiled with is only a hint."""
    layers = (node.get_rt_info() for node in compiled.get_runtime_model().get_ops())
    return any(layer["runtimePrecision"].astype(str) == "bf16" for layer in layers)


def _caps() -> list[tuple[str, str]]:
    """The variables, such as ONEDNN_MAX_CPU_ISA, that limit which instructions OpenVINO's kernels use."""
    return sorted(item for item in os.environ.items() if item[0].endswith("_MAX_CPU_ISA"))


def _drop_oldest(folder: Path) -> None:
    total = 0
    for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > CACHE_BYTES:
            path.unlink()
