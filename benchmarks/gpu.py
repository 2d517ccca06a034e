"""Builds, tests and times skysift's GPU code in under 10 minutes, and writes JSON.

    python benchmarks/gpu.py -o gpu.json

It needs nvcc, CMake, pybind11, pytest, PyTorch with CUDA, safetensors and OpenCV, with the base install's other
libraries. It also times TensorRT and torchvision's NMS if they are installed.
It needs no network and no installed skysift: the modules are built into this checkout.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import pybind11
from timer import record

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "gpu"
SECONDS = 580
TESTS = ["tests/ops/test_attention.py", "tests/ops/test_suppression.py", "tests/backends/gpu/test_cuda.py"]

Command = Sequence[str | Path]


def script(name: str, *arguments: Path) -> list[Command]:
    return [[sys.executable, ROOT / "benchmarks" / name, *arguments]]


def stages(peers: list[Path]) -> dict[str, tuple[list[Command], int]]:
    """Each stage's commands, and the most seconds that it may take. The slowest is last, and gets what is left."""
    settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"]
    build: list[Command] = [
        ["cmake", "--fresh", "-S", ROOT, "-B", BUILD, *settings],
        ["cmake", "--build", BUILD, "-j", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count()))],
        ["cmake", "--install", BUILD, "--prefix", ROOT / "python" / "skysift"],
    ]
    describe = "import json, skysift.bench.machine as m; print(json.dumps(m.describe()))"
    # Without a GPU the tests would pass on the shim.
    find_gpu = "from skysift.backends.gpu.driver import Driver; d = Driver(); print(d.gpu, d.capability)"
    fixtures = ["--noconftest", "-p", "tests.cuda.fixtures"]  # tests/conftest.py imports OpenVINO
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", *fixtures, "-k", "not shim", *TESTS]
    return {
        "build": (build, 150),
        "machine": ([[sys.executable, "-c", describe]], 30),
        "gpu": ([[sys.executable, "-c", find_gpu]], 30),
        "tests": ([pytest], 120),
        "backend": (script("gpu_backend.py", *peers), 300),
        "training": (script("gpu_training.py"), 60),
        "nms": (script("gpu_nms.py"), 45),
        "attention": (script("gpu_attention.py"), SECONDS),
    }


def run_until(command: Command, deadline: float) -> tuple[str, list[str]]:
    """How the command ended, and its output. One that runs out of time is stopped, with its children."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python"), "SKYSIFT_CUDA": "1", "CUDAARCHS": "native"}
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            status = "failed" if child.wait(max(deadline - time.monotonic(), 0)) else "passed"
        except subprocess.TimeoutExpired:
            status = "out of time"
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        log.seek(0)
        return status, log.read().splitlines()


def run_stage(commands: list[Command], seconds: float) -> dict[str, object]:
    """A stage prints each result as a line of JSON when it has it, so that one that is cut short keeps those."""
    started = time.monotonic()
    for command in commands:
        status, lines = run_until(command, started + seconds)
        if status != "passed":
            break
    messages = [line for line in lines if not line.startswith('{"')]
    return {
        "status": status,
        "seconds": round(time.monotonic() - started, 1),
        "output": messages[-1 if status == "passed" else -60 :],
        "results": [json.loads(line) for line in lines if line.startswith('{"')],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, help="also write the JSON here")
    parser.add_argument("--peer", type=Path, action="append", default=[], help="an ONNX model to time by TensorRT too")
    options = parser.parse_args()
    deadline, done = time.monotonic() + SECONDS, {}
    for name, (commands, seconds) in stages([peer.resolve() for peer in options.peer]).items():
        done[name] = run_stage(commands, min(seconds, deadline - time.monotonic()))
        print(f"{name}: {done[name]['status']} in {done[name]['seconds']} s", file=sys.stderr)
        if name in ("build", "gpu") and done[name]["status"] != "passed":
            break
    record(done, options.output)
    return int(any(stage["status"] != "passed" for stage in done.values()))


if __name__ == "__main__":
    sys.exit(main())
