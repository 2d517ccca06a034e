"""A TensorRT engine as the device pipeline's network runner. This is all the code that only TensorRT can execute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from skysift.backends.gpu.buffers import Pool
from skysift.backends.gpu.driver import Driver, Enqueue
from skysift.backends.tensorrt import plugins
from skysift.backends.tensorrt.library import RTX, Library
from skysift.backends.tensorrt.stored import Engine, cache_folder, sha256
from skysift.core.files import write_atomically
from skysift.errors import OutputError
from skysift.ops import DeviceArray
from skysift.zoo import onnx_model


class EngineRunner:
    """Made, used and closed with the driver's context current."""

    def __init__(self, library: Library, engine: Engine, driver: Driver) -> None:
        self.manifest, self._library, self._activations = engine.manifest, library, Pool(driver)
        self.head_dtype = "float32" if engine.manifest.precision == "fp32" else "float16"
        if engine.plugins:
            plugins.register(library, engine.plugins)
        self._runtime = library.create(library.trt.Runtime)
        self._engine = self._runtime.deserialize_cuda_engine(engine.plan)
        if self._engine is None:
            raise library.failure("load the engine")
        # By default each context would set memory aside for the largest shape of the profile.
        self._allocation = library.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._rtx = _RtxKernels(library.trt, self._engine, engine.plan) if library.name == RTX else None
        if self._rtx:
            self._rtx.config.set_execution_context_allocation_strategy(self._allocation)

    @contextmanager
    def bind(self, images: DeviceArray, heads: Sequence[DeviceArray]) -> Iterator[Enqueue]:
        """A context for each shape, since changing a context's shape spoils the graphs captured from it."""
        context = self._engine.create_execution_context(self._rtx.config if self._rtx else self._allocation)
        has_run = False

        def enqueue(stream: int) -> None:
            nonlocal has_run
            if not context.execute_async_v3(stream):
                raise self._library.failure("run the engine")
            if self._rtx and not has_run:
                self._rtx.save()
            has_run = True

        try:
            if context is None or not (size := self._set_tensors(context, images, heads)):
                raise self._library.failure(f"prepare the engine for tiles of {images.shape}")
            context.set_device_memory(self._activations.at_least(size), size)
            yield enqueue
        finally:
            context = None  # before its memory and its engine, even if a traceback keeps this frame

    def _set_tensors(self, context: Any, images: DeviceArray, heads: Sequence[DeviceArray]) -> int:
        """Returns the bytes that the activations need, or 0 for any failure, as TensorRT does."""
        names = [onnx_model.INPUT, *onnx_model.output_names(self.manifest)]
        bound = map(context.set_tensor_address, names, [array.pointer for array in (images, *heads)])
        ready = context.set_input_shape(onnx_model.INPUT, images.shape) and all(bound)
        return context.update_device_memory_size_for_shapes() if ready else 0

    def close(self) -> None:
        """Each object goes before the one that made it."""
        self._rtx = self._engine = self._runtime = None
        self._activations.close()


class _RtxKernels:
    """TensorRT-RTX compiles kernels for each new shape as it runs. This keeps them on disk for later processes."""

    def __init__(self, trt: Any, loaded_engine: Any, plan: bytes) -> None:
        self.config = loaded_engine.create_runtime_config()
        # A graph must capture the final kernels, not the slow ones that stand in during a lazy compilation.
        self.config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self._cache, self._path = self.config.create_runtime_cache(), cache_folder() / f"{sha256(plan)[:16]}.kernels"
        self._saved = b""
        with suppress(OSError):
            self._saved = self._path.read_bytes()
            self._cache.deserialize(self._saved)  # it ignores a file that is damaged, or from another card or driver
        self.config.set_runtime_cache(self._cache)

    def save(self) -> None:
        if (kernels := bytes(self._cache.serialize() or b"")) != self._saved:
            self._saved = kernels
            with suppress(OutputError):  # without the file, they are only compiled again
                write_atomically(self._path, kernels)
