"""The `cuda` back end: cuDNN runs the convolutions through PyTorch, and skysift's kernels do the rest."""

from __future__ import annotations

from pathlib import Path

from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.pipeline import DevicePipeline
from skysift.backends.gpu.verify import cpu_probe, verify
from skysift.backends.protocol import Settings
from skysift.errors import BackendError, OptionError
from skysift.zoo import catalog

PRECISIONS = {"fp16": "float16", "fp32": "float32"}


class CudaBackend(DevicePipeline):
    name = "cuda"

    def __init__(self, model: Path, settings: Settings, batch: int = 8) -> None:
        Driver(settings.device)  # the cheap checks come before PyTorch's import, which takes seconds
        precision = settings.precision or "fp16"
        if precision not in PRECISIONS:
            raise OptionError(f"precision on the cuda back end must be fp16 or fp32, not {precision!r}")
        weights = catalog.file_of(model, catalog.WEIGHTS_FILE)
        try:
            from skysift.backends.gpu.cudnn import open_network
        except (ImportError, OSError) as error:
            raise BackendError(f'the cuda back end needs PyTorch, from `pip install ".[train]"` ({error})') from error

        driver, runner = open_network(weights, PRECISIONS[precision], settings.device)
        super().__init__(driver, runner, batch, settings.threads)
        self.description = f"{precision} on {driver.gpu}"


def verified_cuda_backend(model: Path, settings: Settings) -> CudaBackend:
    """The back end, once it has matched the CPU on a test tile. Raises `CheckError` if it does not."""
    backend = CudaBackend(model, settings)
    try:
        verify(backend, cpu_probe(model, "fp32"), "fp16")  # by default, cuDNN's float32 has float16's precision
    except BaseException:
        backend.close()
        raise
    return backend
