"""The CUDA module as it was installed, and how the build chooses an nvcc or does without one."""

import os
import runpy
import shutil
import struct
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pybind11
import pytest
from tests.cuda.shim import ROOT

from skysift.ops.native import MODULE

FATBIN_MAGIC, PTX, MACHINE_CODE = struct.pack("<IH", 0xBA55ED50, 1), 1, 2


def embedded_code(module):
    """For each source file's fat binary, the (kind, architecture) of its entries."""
    content, end = module.read_bytes(), 0
    while (start := content.find(FATBIN_MAGIC, end)) >= 0:
        header, size = struct.unpack_from("<HQ", content, start + 6)
        at, end, entries = start + header, start + header + size, set()
        while at < end:
            kind, header, size, architecture = struct.unpack_from("<H2xIQ12xI", content, at)
            entries.add((kind, architecture))
            at += header + size
        yield entries


def test_the_module_has_machine_code_for_each_common_card_and_ptx_for_later_ones():
    if (spec := find_spec(MODULE)) is None or "CUDAARCHS" in os.environ:
        assert os.environ.get("SKYSIFT_CUDA") != "1" or spec
        pytest.skip("the CUDA module was left out, or built for chosen cards")
    subprocess.run([sys.executable, "-c", f"import {MODULE}"], check=True)  # with or without a driver
    wanted = {(PTX, 75)} | {(MACHINE_CODE, architecture) for architecture in (75, 80, 86, 87, 89, 90)}
    if __import__(MODULE)._cuda.RUNTIME_VERSION >= 12080:
        wanted |= {(MACHINE_CODE, 100), (MACHINE_CODE, 120)}
    complete = [entries for entries in embedded_code(Path(spec.origin)) if entries >= wanted]
    assert len(complete) >= len(list(ROOT.glob("csrc/cuda/*.cu")))


def fake_nvcc(folder, script):
    nvcc = folder / "nvcc"
    nvcc.write_text(f"#!/bin/sh\n{script}\n")
    nvcc.chmod(0o755)
    return nvcc


@pytest.mark.parametrize(
    ("driver", "on_path", "setting", "chosen"),
    [
        (None, None, None, None),
        (None, None, "1", "PyPI"),
        (None, "12.4", None, "system"),
        ((13, 1), None, None, "PyPI"),
        ((13, 1), None, "0", None),
        ((13, 1), "11.5", None, "PyPI"),
        ((13, 1), "12.4", None, "system"),
        ((12, 2), "12.9", None, "system"),
        ((12, 2), "13.0", None, None),
    ],
)
def test_the_nvcc_is_one_whose_code_the_driver_runs(monkeypatch, tmp_path, driver, on_path, setting, chosen):
    pytest.importorskip("setuptools")
    script = runpy.run_path(str(ROOT / "setup.py"))["system_nvcc"].__globals__
    script.update(DRIVER_CUDA=driver, TOOLKITS=tmp_path)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)} | ({"SKYSIFT_CUDA": setting} if setting else {}))
    if on_path:
        fake_nvcc(tmp_path, f"echo Cuda compilation tools, release {on_path}, V{on_path}.1")
    assert ("PyPI" if script["needs_pypi_nvcc"]() else script["system_nvcc"]() and "system") == chosen


@pytest.mark.skipif(shutil.which("cmake") is None, reason="needs CMake")
def test_an_unusable_nvcc_leaves_the_module_out_unless_it_was_demanded(tmp_path):
    nvcc = fake_nvcc(tmp_path, "echo unsupported GNU version >&2; exit 1")
    settings = {"Python_EXECUTABLE": sys.executable, "pybind11_DIR": pybind11.get_cmake_dir()}
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DCMAKE_CUDA_COMPILER={nvcc}"]
    command += [f"-D{name}={value}" for name, value in settings.items()]
    optional, demanded = (
        subprocess.run(command, env=os.environ | {"SKYSIFT_CUDA": setting}, capture_output=True, text=True)
        for setting in ("", "1")
    )
    assert optional.returncode == 0 and "Leaving out skysift._cuda" in optional.stdout
    assert "unsupported GNU version" in optional.stdout and demanded.returncode != 0
