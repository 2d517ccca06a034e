"""The machine's NVIDIA driver, and the way to install skysift that fits it.

setup.py runs this file too, so it imports only the standard library.
"""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path

JETSON_RELEASE_FILE = Path("/etc/nv_tegra_release")


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs, such as (12, 4), or None without a driver. No GPU is woken."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return split_version(version.value) if version.value else None


def split_version(version: int) -> tuple[int, int]:
    """CUDA's own way to write a version, such as 12040, as (12, 4)."""
    return version // 1000, version % 1000 // 10


def install_advice() -> str:
    """What to do to get a GPU back end with this machine's driver, as a clause for a message."""
    version = driver_cuda_version()
    if version is None:
        return "install NVIDIA's driver, 580 or later"
    if JETSON_RELEASE_FILE.exists():
        return "in a clone, run `pip install .` in an environment that was made with --system-site-packages"
    if version >= (13, 0):
        return 'in a clone, run `pip install ".[tensorrt]"`'
    if version >= (12, 0):  # PyPI has nvcc only for CUDA 13
        return 'in a clone, run `pip install ".[tensorrt-cu12]"` with the nvcc of CUDA 12 installed'
    return "update NVIDIA's driver to 580 or later"
