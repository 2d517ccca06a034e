"""Ways of running a network, behind one protocol. Each is imported only when it is asked for."""

from __future__ import annotations

from pathlib import Path

from skysift.backends.gpu import install
from skysift.backends.protocol import Backend, Settings
from skysift.errors import BackendError, OptionError, SkysiftError

BACKENDS = ("auto", "cpu", "cuda", "tensorrt")


def open_backend(name: str, model: Path, settings: Settings) -> Backend:
    """Load a model into a back end.

    Args:
        name: One of `BACKENDS`. "auto" takes the first of tensorrt, cuda and cpu that works. On a machine with an
            NVIDIA driver, the CPU's description then says why the GPU was passed over.
        model: A run folder or a model file.
        settings: Precision, threads and device.

    Raises:
        OptionError: The name or a setting does not fit the model.
        BackendError: The back end cannot run on this machine.
        ModelError: The model is missing or damaged.
    """
    if name not in BACKENDS:
        raise OptionError(f"there is no back end {name!r}; the back ends are {', '.join(BACKENDS)}")
    if model.suffix == ".engine" and name not in ("auto", "tensorrt"):
        raise OptionError(f"{model} is a TensorRT engine, which the {name} back end cannot run")
    if name == "tensorrt" or model.suffix == ".engine":
        from skysift.backends.tensorrt.engines import open_tensorrt

        return open_tensorrt(model, settings)
    if name == "cuda":
        from skysift.backends.gpu.cuda import CudaBackend

        return CudaBackend(model, settings)
    if name == "auto" and (settings.device or install.driver_cuda_version()):
        return _gpu_or_else_cpu(model, settings)
    from skysift.backends.cpu.backend import CpuBackend

    return CpuBackend(model, settings)


def _gpu_or_else_cpu(model: Path, settings: Settings) -> Backend:
    from skysift.backends.gpu.cuda import verified_cuda_backend
    from skysift.backends.gpu.driver import Driver

    reasons = []
    try:
        Driver(settings.device)
    except BackendError as error:
        if settings.device:  # a GPU that was named is not swapped for the CPU
            raise
        reasons.append(str(error))
    else:
        for attempt in (
            lambda: open_backend("tensorrt", model, settings),
            lambda: verified_cuda_backend(model, settings),
        ):
            try:
                return attempt()
            except SkysiftError as error:
                reasons.append(str(error))
    backend = open_backend("cpu", model, settings)
    backend.description += f" (not the GPU: {'; '.join(reasons)})"
    return backend
