import os
import platform
import subprocess
import sys

import pytest

FORKING = """
import multiprocessing, sys
from skysift import Detector
from skysift.imagery.synthetic import draw_scene

def count(own):
    with Detector("vhr10", "cpu") if own else detector as used:
        return [len(found) for found in used.stream(images)]

images = [draw_scene()[:256, :384]] * 4
count(True)  # OpenVINO keeps a closed detector's threads for the next
detector = Detector("vhr10", "cpu")
expected = [len(found) for found in detector.stream(images)]
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(count, [False, True]).get(60) == [expected] * 2 and all(expected)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_used_detector_works_after_a_fork():
    subprocess.run([sys.executable, "-c", FORKING], check=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the limit on instructions is for x86-64")
def test_a_run_that_falls_back_from_bf16_says_fp32():
    program = "from skysift import Detector; print(Detector('vhr10', 'cpu', precision='bf16').description)"
    for _ in ("compiled", "from the cache"):
        said = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
        assert said.startswith(b"cpu back end, fp32 on")
