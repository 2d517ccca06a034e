"""Importing libraries that would otherwise report their use over the network.

Nothing of the user's is changed: no settings file is written, and the environment is left as it was.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_IMPORTING = threading.RLock()


@contextmanager
def _unavailable(module: str) -> Iterator[None]:
    """Make `import module` fail for a while, unless the program has imported it already."""
    with _IMPORTING:
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
        try:
            yield
        finally:
            if sys.modules.get(module) is None:
                sys.modules.pop(module, None)


def import_openvino() -> ModuleType:
    """`import openvino` imports its model converter if it can, and that sends an event as it loads."""
    with _unavailable("openvino.tools.ovc"):
        openvino = importlib.import_module("openvino")
    vars(openvino).setdefault("__getattr__", _converter_on_demand)
    return openvino


def _converter_on_demand(name: str) -> object:
    """Keeps `openvino.convert_model` working for a program that uses it beside skysift."""
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    return importlib.import_module("openvino.tools.ovc").convert_model


@contextmanager
def quiet_nncf() -> Iterator[ModuleType]:
    """NNCF, which reports nothing if it cannot import its telemetry package, and calibrates on ONNX Runtime."""
    import_openvino()
    before = os.environ.get("ORT_DISABLE_TELEMETRY")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        with _unavailable("openvino_telemetry"):
            yield importlib.import_module("nncf")
    finally:
        if before is None:
            del os.environ["ORT_DISABLE_TELEMETRY"]
        else:
            os.environ["ORT_DISABLE_TELEMETRY"] = before
