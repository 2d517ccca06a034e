"""Builds the native modules in csrc/ by driving CMake. All other metadata is in pyproject.toml.

The CUDA module is built where there is an nvcc or an NVIDIA driver. SKYSIFT_CUDA in the environment overrides that:
1 builds it or fails, and 0 leaves it out.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
DRIVER_CUDA = runpy.run_path(str(ROOT / "python/skysift/backends/gpu/install.py"))["driver_cuda_version"]()
OLDEST_NVCC = (11, 8)
TOOLKITS = Path("/usr/local")  # where JetPack and NVIDIA's installers put CUDA, off the path
# PyPI has nvcc only for CUDA 13. What 13.0 builds runs on every driver for CUDA 13.
PYPI_NVCC, PYPI_CUDA = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*", (13, 0)


def driver_runs(toolkit: tuple[int, int]) -> bool:
    """Machine code runs on any driver of its toolkit's major version or a later one."""
    return DRIVER_CUDA is None or toolkit[0] <= DRIVER_CUDA[0]


def system_nvcc() -> str | None:
    """The nvcc that CUDACXX names, or else one of the machine's whose code the driver can run."""
    if named := os.environ.get("CUDACXX"):
        return named
    off_the_path = sorted(TOOLKITS.glob("cuda*/bin/nvcc")) if DRIVER_CUDA else []
    for nvcc in filter(None, [shutil.which("nvcc"), *off_the_path]):
        release = re.search(rb"release (\d+)\.(\d+)", subprocess.run([nvcc, "--version"], capture_output=True).stdout)
        if release and (version := (int(release[1]), int(release[2]))) >= OLDEST_NVCC and driver_runs(version):
            return str(nvcc)
    return None


def needs_pypi_nvcc() -> bool:
    is_wanted = os.environ.get("SKYSIFT_CUDA", "1" if DRIVER_CUDA else "0") == "1"
    return is_wanted and driver_runs(PYPI_CUDA) and system_nvcc() is None


def pypi_nvcc() -> str | None:
    files = (file for package in metadata.distributions(name="nvidia-cuda-nvcc") for file in package.files or ())
    return next((str(file.locate()) for file in files if file.name in ("nvcc", "nvcc.exe")), None)


class CMakeBuild(build_ext):
    def run(self) -> None:
        """One CMake build installs every module that this machine can compile, beside the package's Python."""
        package = Path(self.get_ext_fullpath(self.extensions[0].name)).resolve().parent
        build = Path(self.build_temp).resolve()
        settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"]
        nvcc = pypi_nvcc() if needs_pypi_nvcc() else system_nvcc()
        settings.append(f"-DCMAKE_CUDA_COMPILER={nvcc or 'NOTFOUND'}")
        for stale in package.glob("_cuda.*-*"):  # an earlier build's, which must not stand in for one that is left out
            stale.unlink()
        # --fresh: a cache from an earlier build would name tools in a build environment that is gone.
        subprocess.run(["cmake", "--fresh", "-S", ROOT, "-B", build, *settings], check=True)
        subprocess.run(["cmake", "--build", build, "--config", "Release", "-j", str(os.cpu_count() or 1)], check=True)
        subprocess.run(["cmake", "--install", build, "--config", "Release", "--prefix", package], check=True)


if __name__ == "__main__":
    setup(
        ext_modules=[Extension("skysift._cpu", sources=[])],
        cmdclass={"build_ext": CMakeBuild},
        setup_requires=[PYPI_NVCC] if needs_pypi_nvcc() else [],  # pip adds these to the build environment
    )
