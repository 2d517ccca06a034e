"""The real build of the CUDA module, and the build where nvcc is of no use."""

import os
import re
import shutil
import subprocess
import sys

import pybind11
import pytest
from tests.backends.gpu.shim import ROOT

NVCC = shutil.which("nvcc")
pytestmark = pytest.mark.skipif(shutil.which("cmake") is None, reason="needs CMake")


def cmake(*arguments, **environment):
    environment = {**{k: v for k, v in os.environ.items() if k not in ("SKYSIFT_CUDA", "CUDAARCHS")}, **environment}
    options = {"env": environment, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(["cmake", *arguments], **options)


def configure(folder, **environment):
    settings = f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"
    return cmake("-S", ROOT, "-B", folder, *settings, **environment)


@pytest.mark.skipif(NVCC is None, reason="needs nvcc")
def test_the_kernels_build_for_sm_75_and_sm_90_without_spills(tmp_path):
    configured = configure(tmp_path, SKYSIFT_CUDA="1", CUDAFLAGS="-Xptxas=-v -Werror=all-warnings")
    assert configured.returncode == 0, configured.stdout
    jobs = os.environ.get("OMP_NUM_THREADS") or str(os.cpu_count())
    built = cmake("--build", tmp_path, "--target", "_cuda", "-j", jobs)
    assert built.returncode == 0, built.stdout

    architectures = re.findall(r"Compiling entry function '\w+' for '(\w+)'", built.stdout)
    assert architectures.count("sm_75") == architectures.count("sm_90") == len(architectures) / 2 > 0
    spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", built.stdout)
    assert len(spills) >= len(architectures) and set(spills) == {("0", "0")}, built.stdout
    subprocess.run([sys.executable, "-c", "import _cuda"], cwd=tmp_path, check=True)  # with or without a driver


@pytest.mark.parametrize("fault", ["broken", "old"])
def test_an_unusable_nvcc_only_leaves_the_module_out(tmp_path, fault):
    if fault == "old" and NVCC is None:
        pytest.skip("needs nvcc")
    nvcc = tmp_path / "nvcc"
    refusal = 'case "$*" in *_90*) echo "Unsupported gpu architecture" >&2; exit 1;; esac'
    nvcc.write_text("#!/bin/sh\n" + ("exit 1\n" if fault == "broken" else f'{refusal}\nexec {NVCC} "$@"\n'))
    nvcc.chmod(0o755)
    configured = configure(tmp_path / "build", CUDACXX=str(nvcc))
    assert configured.returncode == 0, configured.stdout
    assert "Leaving out skysift._cuda" in configured.stdout
    assert ("Unsupported gpu architecture" in configured.stdout) == (fault == "old")
    assert configure(tmp_path / "build", CUDACXX=str(nvcc), SKYSIFT_CUDA="1").returncode != 0
