"""PyTorch's CUDA interface over the shim, so that the `cuda` back end's own code runs on CPU tensors.

Inside `torch.cuda.stream`, each operation is queued on that shim stream, as it would be on a card. It therefore runs
in its turn among skysift's kernels, and is captured and replayed with them.
"""

from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from tests.cuda import shim
from tests.cuda.standins import as_host
from torch.utils._python_dispatch import TorchDispatchMode

from skysift.backends.gpu import cudnn
from skysift.errors import BackendError
from skysift.ops.native import cuda

aten = torch.ops.aten


def fused_convolution(x, weight, shortcut, alpha, bias, *geometry):
    return (torch.conv2d(x, weight, bias, *geometry) + alpha * shortcut).relu()


CUDNN = {
    aten.cudnn_convolution_relu.default: lambda x, weight, *rest: fused_convolution(x, weight, 0, 1, *rest),
    aten.cudnn_convolution_add_relu.default: fused_convolution,
}


class Queueing(TorchDispatchMode):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        machine = self.machine
        machine.operations[operation.overloadpacket.__name__] += 1
        if fault := machine.fault(operation.overloadpacket.__name__):
            raise fault

        def compute():
            return CUDNN.get(operation, operation)(*arguments, **options or {})

        if operation._schema.is_mutable:
            shim.HostKernel(compute)(machine.stream)
            return arguments[0]
        result = compute()  # from inputs that are not ready: only its shape and layout count
        if operation is aten.empty_strided.default:
            shim.HostKernel(lambda: result)(machine.stream)  # keeps its memory for the kernels that are queued
        elif not operation.is_view:
            first = (lambda value: value[0]) if isinstance(result, tuple) else (lambda value: value)
            shim.HostKernel(lambda: first(result).copy_(first(compute())))(machine.stream)
        return result


class Graph:
    handle = None

    def __init__(self, machine):
        self.machine = machine

    def replay(self):
        cuda.launch_graph(self.handle, self.machine.stream)

    def reset(self):
        cuda.destroy_graph(self.handle)


class TorchOnShim:
    """`operations` counts what was queued, and `fault` may return an error for an operation's name."""

    def __init__(self, monkeypatch):
        self.stream, self.operations, self.pools, self.refuses_capture = 0, Counter(), set(), False
        self.fault = lambda name: None
        replacements = {
            "is_available": lambda: True,
            "synchronize": lambda device=None: None,
            "ExternalStream": lambda handle, device: SimpleNamespace(cuda_stream=handle),
            "current_stream": lambda device=None: SimpleNamespace(cuda_stream=self.stream),
            "stream": self._on_stream,
            "graph_pool_handle": object,
            "CUDAGraph": lambda: Graph(self),
            "graph": self._capturing,
        }
        for name, replacement in replacements.items():
            monkeypatch.setattr(torch.cuda, name, replacement)
        monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
        monkeypatch.setattr(torch, "as_tensor", lambda array, device: torch.from_numpy(as_host(array)))
        monkeypatch.setattr(cudnn, "_torch_device", lambda index: torch.device("cpu"))

    @contextmanager
    def _on_stream(self, stream):
        if stream is None or stream.cuda_stream == self.stream:
            yield
            return
        self.stream = stream.cuda_stream
        try:
            with Queueing(self):
                yield
        finally:
            self.stream = 0

    @contextmanager
    def _capturing(self, graph, pool, stream, capture_error_mode):
        self.pools.add(pool)
        cuda.begin_capture(stream.cuda_stream)
        try:
            yield
            if self.refuses_capture:
                cuda.synchronize_stream(stream.cuda_stream)
        finally:
            try:
                graph.handle = cuda.end_capture(stream.cuda_stream)
            except BackendError as error:
                raise RuntimeError(str(error)) from None
