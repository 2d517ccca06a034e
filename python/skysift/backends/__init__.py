"""Ways of running a network, behind one protocol. Each is imported only when it is asked for."""

from __future__ import annotations

from pathlib import Path

from skysift.backends.protocol import Backend, Settings
from skysift.errors import BackendError, OptionError, SkysiftError

BACKENDS = ("auto", "cpu", "cuda", "tensorrt")


def open_backend(name: str, model: Path, settings: Settings) -> Backend:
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
    if name == "cpu":
        from skysift.backends.cpu.backend import CpuBackend

        return CpuBackend(model, settings)
    return _fastest_that_works(model, settings)


def _fastest_that_works(model: Path, settings: Settings) -> Backend:
    """A GPU is chosen unasked only after it has matched the CPU on a test tile."""
    from skysift.backends.gpu.driver import Driver

    try:
        Driver(settings.device)
    except BackendError:
        if settings.device:  # a GPU that was named is not swapped for the CPU
            raise
        return open_backend("cpu", model, settings)
    reasons = []
    for attempt in (lambda: open_backend("tensorrt", model, settings), lambda: _verified_cuda(model, settings)):
        try:
            return attempt()
        except SkysiftError as error:
            reasons.append(str(error))
    backend = open_backend("cpu", model, settings)
    backend.description += f" (not the GPU: {'; '.join(reasons)})"
    return backend


def _verified_cuda(model: Path, settings: Settings) -> Backend:
    from skysift.backends.gpu.cuda import CudaBackend
    from skysift.backends.gpu.verify import cpu_probe, verify

    backend = CudaBackend(model, settings)
    try:
        verify(backend, cpu_probe(model, "fp32"), "fp16")  # by default, cuDNN's float32 has float16's precision
    except BaseException:
        backend.close()
        raise
    return backend
