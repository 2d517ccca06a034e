import importlib
import shutil
import sys

import pytest
from tests.cuda import shim

from skysift.backends.gpu import install
from skysift.errors import BackendError
from skysift.ops.native import MODULE, cuda


def _has_gpu():
    try:
        return importlib.import_module(MODULE).device_count() > 0
    except (ImportError, BackendError):
        return False


HAS_GPU = _has_gpu()


def _use_shim(monkeypatch):
    if shutil.which(shim.COMPILER) is None:
        pytest.skip(f"the CPU shim needs {shim.COMPILER}")
    monkeypatch.setitem(sys.modules, MODULE, shim.load())
    monkeypatch.setattr(install, "driver_cuda_version", lambda: (13, 0))


@pytest.fixture(params=["card" if HAS_GPU else "shim"])
def gpu(request, monkeypatch):
    """A GPU if there is one, and otherwise the shim. The test's id says which."""
    if request.param == "shim":
        _use_shim(monkeypatch)
    yield
    cuda.synchronize_stream(0)  # raises a fault that the test never waited for


@pytest.fixture(params=["shim"])
def on_shim(monkeypatch):
    """The shim in any case, for tests that need device memory to be host memory."""
    _use_shim(monkeypatch)
    yield
    cuda.synchronize_stream(0)


@pytest.fixture
def on_card():
    """PyTorch, on a real GPU."""
    torch = pytest.importorskip("torch")
    if not (HAS_GPU and torch.cuda.is_available()):
        pytest.skip("needs a GPU, and PyTorch built for it")
    return torch
