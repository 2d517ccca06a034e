"""The two TensorRT libraries. They share an API but not their engines."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
from typing import Any

from skysift.backends.gpu.install import install_advice
from skysift.errors import BackendError

STANDARD, RTX = "tensorrt", "tensorrt_rtx"
"""The standard library builds only for a card that is present, and takes plugins. RTX does the opposite."""
OLDEST_STANDARD = (10, 3)
"""JetPack 6.2 has this one."""


class Library:
    def __init__(self, name: str) -> None:
        try:
            self.trt: Any = importlib.import_module(name)
        except (ImportError, OSError) as error:
            raise BackendError(f"{name} cannot be imported ({error}): {install_advice()}") from error
        self.name, self.version = name, str(self.trt.__version__)
        if name == STANDARD and tuple(map(int, self.version.split(".")[:2])) < OLDEST_STANDARD:
            raise BackendError("tensorrt {} is too old: skysift needs {}.{}".format(self.version, *OLDEST_STANDARD))
        self._errors: list[str] = []
        self.logger = _collecting_logger(self.trt, self._errors)

    def create(self, kind: Any) -> Any:
        """A `trt.Builder` or `trt.Runtime`. This is where a driver that is too old for the library shows."""
        self._errors.clear()
        try:
            made = kind(self.logger)
        except TypeError:  # how the bindings report a null pointer
            made = None
        if made is None or self._errors:
            never_free(made)  # it is half made, and freeing it crashes
            raise BackendError(f"{self.failure('start')}; if the driver is the cause, {install_advice()}")
        return made

    def failure(self, what: str) -> BackendError:
        """TensorRT reports failure by returning None or False, and gives the reason only to its logger."""
        reason = self._errors[-1] if self._errors else "it gave no reason"
        self._errors.clear()
        return BackendError(f"{self.name} {self.version} could not {what}: {reason}")


def never_free(thing: object) -> None:
    """Keep `thing` even through the interpreter's shutdown, which a global reference would not."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _collecting_logger(trt: Any, errors: list[str]) -> Any:
    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
                errors[:] = [message]

    return Logger()


@functools.cache
def load_library(name: str) -> Library:
    """One for the life of the process, because TensorRT keeps the first logger that it is given."""
    return Library(name)


def installed_libraries() -> list[str]:
    """The preferred one first."""
    return [name for name in (STANDARD, RTX) if importlib.util.find_spec(name)]
