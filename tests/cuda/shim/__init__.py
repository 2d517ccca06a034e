"""Builds csrc/cuda and its bindings for the CPU, with sanitizers, and loads them in place of `skysift._cuda`."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.util
import os
import subprocess
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import ClassVar

import pybind11
from filelock import FileLock

from skysift.backends.gpu.driver import collector_paused

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
CACHE = ROOT / "build" / "shim"
COMPILER = os.environ.get("SKYSIFT_SHIM_CXX", "g++")

# _FORTIFY_SOURCE and control-flow protection both forbid a jump to another fiber's stack.
COMMON = [
    "-std=c++17",
    "-fPIC",
    "-fvisibility=hidden",
    "-U_FORTIFY_SOURCE",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
]
COMMON += ["-fcf-protection=none", "-Wall", "-Wextra", "-Wno-unknown-pragmas"]
# ASan does not know the fibers' stacks, so it leaves stacks alone. UBSan checks the bounds of arrays there.
SANITIZERS = ["-fsanitize=address,undefined", "-fsanitize-recover=all", "-fno-sanitize=vptr", "--param=asan-stack=0"]


def _compile(source: Path, flags: list[str], csrc: Path) -> Path:
    """The object file, which is named after all that went into it."""
    headers = sorted(path for folder in (HERE, csrc) for path in folder.rglob("*") if path.suffix in (".h", ".cuh"))
    if source.parent == HERE:
        headers = [path for path in headers if path.parent == HERE]
    settings = repr([COMPILER, COMMON, flags, pybind11.__version__]).encode()
    digest = hashlib.sha256(b"\0".join([settings, *(path.read_bytes() for path in (source, *headers))])).hexdigest()
    return _made(
        CACHE / f"{source.stem}-{digest[:16]}.o", *COMMON, *flags, f"-I{HERE}", f"-I{csrc}", "-xc++", "-c", source
    )


def _made(target: Path, *arguments: str | Path) -> Path:
    if not target.exists():
        partial = target.with_suffix(f".{os.getpid()}.part")
        subprocess.run([COMPILER, *arguments, "-o", partial], check=True)
        partial.replace(target)
    return target


def build(csrc: Path = ROOT / "csrc") -> Path:
    includes = [f"-isystem{folder}" for folder in (pybind11.get_include(), sysconfig.get_path("include"))]
    jobs = [(csrc / "bindings" / "cuda_module.cpp", ["-O0", *SANITIZERS, *includes])]
    jobs += [(source, ["-O1", "-g1", *SANITIZERS]) for source in sorted(csrc.glob("cuda/*.cu"))]
    jobs += [(source, ["-O2"]) for source in sorted(HERE.glob("*.cpp"))]
    with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)) as pool:
        objects = list(pool.map(lambda job: _compile(*job, csrc), jobs))
    digest = hashlib.sha256(repr(objects).encode()).hexdigest()
    return _made(CACHE / f"_cuda-{digest[:16]}.so", "-shared", *SANITIZERS, *objects)


@functools.cache
def load() -> ModuleType:
    # Another name than the real module's, since pybind11 hands out one module for each name.
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):  # parallel test processes wait for one build
        spec = importlib.util.spec_from_file_location("shim._cuda", build())
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(load().__file__)


def allocations() -> int:
    """How many blocks of device or pinned memory have not been freed."""
    return _library().shim_allocations()


def allocations_made() -> int:
    """How many blocks have ever been allocated."""
    return _library().shim_allocations_made()


def graph_launches() -> int:
    return _library().shim_graph_launches()


@contextmanager
def without_kernel_images() -> Iterator[None]:
    """As on a card that the module has no code for: every launch fails."""
    _library().shim_set_has_kernel_images(False)
    try:
        yield
    finally:
        _library().shim_set_has_kernel_images(True)


class HostKernel:
    """A Python function that is launched and captured as a kernel is."""

    _alive: ClassVar[list[object]] = []  # a stream may hold one for longer than its maker does

    def __init__(self, function: Callable[[], object]) -> None:
        def guarded() -> bool:
            try:
                with collector_paused():
                    function()
            except Exception:  # it cannot cross the C++ frames, so it becomes a launch failure
                traceback.print_exc()
                return False
            return True

        self._pointer = ctypes.CFUNCTYPE(ctypes.c_bool)(guarded)
        self._alive.append(self._pointer)

    def __call__(self, stream: int) -> None:
        assert _library().shim_enqueue(ctypes.c_void_p(stream), self._pointer) == 0, "no such stream"
