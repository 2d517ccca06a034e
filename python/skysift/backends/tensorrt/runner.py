"""A TensorRT engine as the device pipeline's network runner. This is all the code that only TensorRT can execute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from skysift.backends.gpu.driver import Driver, Enqueue
from skysift.backends.tensorrt import plugins
from skysift.backends.tensorrt.library import RTX, Library
from skysift.backends.tensorrt.stored import Engine
from skysift.ops import DeviceArray
from skysift.zoo import onnx_model


class EngineRunner:
    """Made, used and closed with the driver's context current."""

    def __init__(self, library: Library, engine: Engine, driver: Driver) -> None:
        self.manifest, self._library, self._driver = engine.manifest, library, driver
        self.head_dtype = "float32" if engine.manifest.precision == "fp32" else "float16"
        trt = library.trt
        if engine.plugins:
            plugins.register(library, engine.plugins)
        self._runtime = library.create(trt.Runtime)
        self._engine = self._runtime.deserialize_cuda_engine(engine.plan)
        if self._engine is None:
            raise library.failure("load the engine")
        self._config = self._engine.create_runtime_config()
        # By default each context would set memory aside for the largest shape of the profile, not for its own.
        self._config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        self._kernel_cache = None
        if library.name == RTX:  # it compiles kernels on the GPU; a graph must capture the final ones
            eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
            self._config.dynamic_shapes_kernel_specialization_strategy = eager
            self._kernel_cache = self._config.create_runtime_cache()
            self._config.set_runtime_cache(self._kernel_cache)

    @contextmanager
    def bind(self, images: DeviceArray, heads: Sequence[DeviceArray]) -> Iterator[Enqueue]:
        """A context for each shape, since changing a context's shape spoils the graphs captured from it."""
        context = self._engine.create_execution_context(self._config)

        def enqueue(stream: int) -> None:
            if not context.execute_async_v3(stream):
                raise self._library.failure("run the engine")

        with ExitStack() as memory:
            try:
                if context is None or not (size := self._prepare(context, images, heads)):
                    raise self._library.failure(f"prepare the engine for tiles of {images.shape}")
                context.set_device_memory(memory.enter_context(self._driver.memory(size)), size)
                yield enqueue
            finally:
                context = None  # before its memory and its engine, even if a traceback keeps this frame

    def _prepare(self, context: Any, images: DeviceArray, heads: Sequence[DeviceArray]) -> int:
        """Returns the bytes that the activations need, or 0 for any failure, as TensorRT does."""
        names = [onnx_model.INPUT, *onnx_model.output_names(self.manifest)]
        bound = map(context.set_tensor_address, names, [array.pointer for array in (images, *heads)])
        ready = context.set_input_shape(onnx_model.INPUT, images.shape) and all(bound)
        return context.update_device_memory_size_for_shapes() if ready else 0

    def close(self) -> None:
        """Each goes before the one that made it."""
        self._config = self._kernel_cache = self._engine = self._runtime = None
