"""What stands in for TensorRT's runtime and for pycuda, over the shim, where device memory is host memory.

A "plan" is the ONNX model that would have gone into the builder. ONNX Runtime runs its standard nodes one by one,
so that values really are rounded to float16 between them, and skysift's own plugins run the custom ones.
Enumerations, tensor descriptions and the plugins' base classes are the real ones of `tensorrt_rtx`.
"""

import ctypes
import inspect
import json
import threading
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import tensorrt_rtx as trt
from tests.cuda import shim
from tests.cuda.standins import as_host

from skysift.ops import DeviceArray
from skysift.ops.native import cuda

TYPES = {np.dtype("float16"): trt.DataType.HALF, np.dtype("float32"): trt.DataType.FLOAT}


def like(real):
    """A stand-in may have only methods that the real class has."""

    def check(standin):
        methods = {name for name, _ in inspect.getmembers(standin, inspect.isfunction) if not name.startswith("_")}
        assert methods <= set(dir(real)), methods - set(dir(real))
        return standin

    return check


def _session(model, node, arrays):
    names = [name for name in dict.fromkeys(node.input) if name in arrays]
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(arrays[name].dtype), None)
        for name in names
    ]
    constants = [tensor for tensor in model.graph.initializer if tensor.name in node.input]
    graph = onnx.helper.make_graph(
        [node], "node", inputs, [onnx.ValueInfoProto(name=n) for n in node.output], constants
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    single = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    session = onnxruntime.InferenceSession(single.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {name: arrays[name].copy() for name in names})


def _negotiated(plugin, arrays, input_count):
    """Each tensor's description, in the one format that the plugin accepts for it, and a buffer in that format."""
    tensors, buffers = [trt.DynamicPluginTensorDesc() for _ in arrays], []
    for position, (tensor, array) in enumerate(zip(tensors, arrays, strict=True)):
        tensor.desc.dims, tensor.desc.type, accepted = trt.Dims(array.shape), TYPES[array.dtype], []
        for tensor.desc.format in trt.TensorFormat.__members__.values():
            if plugin.supports_format_combination(position, tensors, input_count):
                accepted.append(tensor.desc.format)
        (tensor.desc.format,) = accepted
        batch, channels, rows, columns = array.shape
        if accepted == [trt.TensorFormat.LINEAR]:
            buffers.append(np.zeros(array.shape, array.dtype))
        else:  # as TensorRT's reference describes HWC and HWC8
            padded = -(-channels // 8) * 8 if accepted == [trt.TensorFormat.HWC8] else channels
            buffers.append(np.zeros((batch, rows, columns, padded), array.dtype).transpose(0, 3, 1, 2)[:, :channels])
    return [tensor.desc for tensor in tensors], buffers


@like(trt.IExecutionContext)
class Context:
    def __init__(self, model, library, cache):
        self._cache = cache
        self._model, self._library, self._addresses, self._steps, self._memory = model, library, {}, [], None

    def set_input_shape(self, name, shape):
        self._shape = shape
        return name == self._model.graph.input[0].name

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in [value.name for value in (*self._model.graph.input, *self._model.graph.output)]

    def update_device_memory_size_for_shapes(self):
        return int(np.prod(self._shape))

    def set_device_memory(self, memory, size):
        assert memory % 256 == 0 and cuda.device_of(memory + size - 1) is not None
        self._memory = memory
        self._library.activations.add(memory)

    def execute_async_v3(self, stream_handle):
        assert self._memory is not None
        if self._cache is not None and self._shape not in self._cache.shapes:
            self._library.compiled += 1
            self._cache.shapes.append(self._shape)
        if self._library.refuses_capture:
            cuda.synchronize_stream(stream_handle)
        self._steps = self._steps or self._schedule()
        for step in self._steps:
            step(stream_handle)
        return True

    def _bound(self, name, shape, dtype):
        return as_host(DeviceArray.contiguous(self._addresses[name], shape, dtype))

    def _schedule(self):
        arrays, steps = {"images": self._bound("images", self._shape, np.uint8)}, []
        for node in self._model.graph.node:
            steps += self._plugin_steps(node, arrays) if node.domain else [self._standard_step(node, arrays)]
        return steps

    def _standard_step(self, node, arrays):
        run = _session(self._model, node, arrays)
        for name, value in zip(node.output, run(), strict=True):
            arrays[name] = self._bound(name, value.shape, value.dtype) if name in self._addresses else value
        return shim.HostKernel(lambda: [*map(np.copyto, [arrays[name] for name in node.output], run())])

    def _plugin_steps(self, node, arrays):
        plugin = self._library.creators[node.op_type].create_plugin(node.name, None, None).attach_to_context(None)
        inputs = [arrays[name] for name in node.input]
        numbers = SimpleNamespace(constant=int, operation=lambda _, a, b: a // b)
        shapes = plugin.get_output_shapes([array.shape for array in inputs], [], numbers)
        types = plugin.get_output_data_types([TYPES[array.dtype] for array in inputs])
        outputs = [np.zeros(shape, trt.nptype(kind)) for shape, kind in zip(shapes, types, strict=True)]
        arrays.update(zip(node.output, outputs, strict=True))
        count = len(inputs)
        described, buffers = _negotiated(plugin, inputs + outputs, count)
        pointers = [buffer.ctypes.data for buffer in buffers]
        arguments = described[:count], described[count:], pointers[:count], pointers[count:], 0
        return [
            shim.HostKernel(lambda: [*map(np.copyto, buffers[:count], inputs)]),
            lambda stream: plugin.enqueue(*arguments, stream),
            shim.HostKernel(lambda: [*map(np.copyto, outputs, buffers[count:])]),
        ]


@like(trt.IRuntimeCache)
class RuntimeCache:
    """Its "kernels" are the shapes that have run."""

    def __init__(self):
        self.shapes = []

    def serialize(self):
        return memoryview(json.dumps(self.shapes).encode())

    def deserialize(self, blob):
        with suppress(ValueError):
            self.shapes = list(map(tuple, json.loads(blob)))
        return bool(self.shapes)


@like(trt.IRuntimeConfig)
class RuntimeConfig:
    allocation = cache = dynamic_shapes_kernel_specialization_strategy = None

    def set_execution_context_allocation_strategy(self, strategy):
        self.allocation = strategy

    def create_runtime_cache(self):
        return RuntimeCache()

    def set_runtime_cache(self, cache):
        self.cache = cache


class StandInTensorRt:
    """The module. As standard TensorRT it has no runtime configurations, like version 10.3."""

    def __init__(self, is_rtx):
        self.__version__, self._is_rtx = "1.7.0" if is_rtx else "10.3.0", is_rtx
        self.creators, self.activations, self.compiled, self.refuses_capture = {}, set(), 0, False

    def __getattr__(self, name):
        return getattr(trt, name)

    def DimsExprs(self, count):  # the real one holds expressions that only a builder can make
        return [None] * count

    def get_plugin_registry(self):
        return SimpleNamespace(register_creator=lambda creator, _: self.creators.setdefault(creator.name, creator))

    def Runtime(self, logger):
        def create_context(model, config):
            if self._is_rtx:
                eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
                assert config.dynamic_shapes_kernel_specialization_strategy == eager
            allocation, cache = (config.allocation, config.cache) if self._is_rtx else (config, None)
            assert allocation == trt.ExecutionContextAllocationStrategy.USER_MANAGED
            return Context(model, self, cache)

        def deserialize_cuda_engine(plan):
            engine = SimpleNamespace(create_execution_context=partial(create_context, onnx.load_from_string(plan)))
            if self._is_rtx:
                engine.create_runtime_config = RuntimeConfig
            return engine

        return SimpleNamespace(deserialize_cuda_engine=deserialize_cuda_engine)


class StandInPycuda:
    """`pycuda.driver`, with its rule that resources are made and freed while their context is pushed in that thread."""

    Error = type("Error", (Exception,), {})
    host_alloc_flags = SimpleNamespace(DEVICEMAP=2)

    def __init__(self):
        self._thread, self.allocations = threading.local(), 0

    @property
    def depth(self):
        return getattr(self._thread, "depth", 0)

    def init(self):
        pass

    def Device(self, number):
        def move(step):
            self._thread.depth = self.depth + step

        context = SimpleNamespace(push=lambda: move(1), pop=lambda: move(-1))
        return SimpleNamespace(retain_primary_context=lambda: context)

    def _in_context(self, function, *arguments):
        assert self.depth > 0, "no context is current"
        return function(*arguments)

    def mem_alloc(self, size):
        self.allocations += 1
        pointer = type("Allocation", (int,), {"free": lambda own: self._in_context(cuda.free, int(own))})
        return pointer(self._in_context(cuda.allocate, size))

    def pagelocked_empty(self, size, dtype, mem_flags):
        pointer = self._in_context(cuda.allocate_pinned, size)
        memory = (ctypes.c_uint8 * size).from_address(pointer)
        memory.free = lambda: self._in_context(cuda.free_pinned, pointer)
        return np.ndarray(size, dtype, memory)

    def Stream(self, flags):
        return SimpleNamespace(handle=self._in_context(cuda.create_stream))
