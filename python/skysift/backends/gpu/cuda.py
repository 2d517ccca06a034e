"""The `cuda` back end: cuDNN runs the convolutions through PyTorch, and skysift's kernels do the rest."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.pipeline import DevicePipeline
from skysift.backends.protocol import Settings
from skysift.errors import BackendError, ModelError, OptionError
from skysift.zoo import catalog

PRECISIONS = {"fp16": "float16", "fp32": "float32"}


class CudaBackend(DevicePipeline):
    name = "cuda"

    def __init__(self, model: Path, settings: Settings, batch: int = 8) -> None:
        # The cheap checks come before PyTorch's import, which takes seconds.
        Driver(settings.device)
        for package in ("torch", "safetensors"):
            if find_spec(package) is None:
                raise BackendError(f"the cuda back end needs {package}: pip install 'skysift[train]'")
        precision = settings.precision or "fp16"
        if precision not in PRECISIONS:
            raise OptionError(f"precision on the cuda back end must be fp16 or fp32, not {precision!r}")
        weights = catalog.file_of(model, catalog.WEIGHTS_FILE)
        if weights.suffix in (".onnx", ".engine"):
            raise ModelError(f"the cuda back end runs a run folder or a safetensors checkpoint, not {weights}")
        from skysift.backends.gpu.cudnn import open_network

        driver, runner = open_network(weights, PRECISIONS[precision], settings.device)
        super().__init__(driver, runner, batch)
        self.description = f"{precision} on {driver.gpu}"
