"""What a user is told when the driver, the kernels and the card do not fit together."""

import sys

import pytest
from tests.cuda import shim

from skysift import Detector
from skysift.backends.gpu import install
from skysift.backends.gpu.driver import Driver
from skysift.errors import BackendError
from skysift.ops.native import MODULE

pytestmark = pytest.mark.usefixtures("on_shim")


def description_of_auto():
    with Detector("vhr10") as detector:
        assert detector.backend == "cpu"
        return detector.description


def test_without_a_driver_auto_takes_the_cpu_quietly(monkeypatch):
    monkeypatch.setattr(install, "driver_cuda_version", lambda: None)
    assert "GPU" not in description_of_auto()
    with pytest.raises(BackendError, match="no NVIDIA GPU"):
        Detector("vhr10", device=1)


@pytest.mark.parametrize(("version", "cure"), [((12, 4), "[tensorrt-cu12]"), ((11, 8), "update NVIDIA's driver")])
def test_a_driver_that_is_too_old_is_named_with_its_cure(monkeypatch, version, cure):
    monkeypatch.setattr(install, "driver_cuda_version", lambda: version)
    description = description_of_auto()
    assert "too old, as it runs CUDA {}.{}".format(*version) in description and cure in description


def test_kernels_that_were_not_built_are_named_with_their_cure(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, MODULE, None)
        assert 'without its CUDA kernels: in a clone, run `pip install ".[tensorrt]"`' in description_of_auto()


def test_a_card_that_the_module_has_no_code_for_is_refused_at_once():
    with shim.without_kernel_images(), pytest.raises(BackendError, match=r"no kernel image.*CUDAARCHS=75"):
        Driver()


def test_a_jetson_is_told_to_use_its_own_tensorrt(monkeypatch, tmp_path):
    monkeypatch.setattr(install, "JETSON_RELEASE_FILE", tmp_path)
    assert "--system-site-packages" in install.install_advice()
