"""`cuda` is the compiled CUDA module. It loads on first use, since most machines have no need of it."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from skysift.errors import BackendError

MODULE = "skysift._cuda"


def _load() -> ModuleType:
    try:
        return importlib.import_module(MODULE)
    except ModuleNotFoundError as error:
        raise BackendError("skysift was built without its CUDA kernels") from error
    except ImportError as error:
        raise BackendError(f"skysift's CUDA kernels do not load: {error}") from error


class _OnFirstUse:
    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # tools that inspect this object must not load the module
            raise AttributeError(name)
        return getattr(sys.modules.get(MODULE) or _load(), name)


if TYPE_CHECKING:
    from skysift import _cuda as cuda
else:
    cuda = _OnFirstUse()


@contextmanager
def on_device(device: int | None) -> Iterator[None]:
    """Make `device` the thread's current one. If it is already, or is None, the caller's own context stays current."""
    if device is None or (previous := cuda.get_device()) == device:
        yield
        return
    cuda.set_device(device)
    try:
        yield
    finally:
        cuda.set_device(previous)
