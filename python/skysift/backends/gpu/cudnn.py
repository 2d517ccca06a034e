"""PyTorch as the device pipeline's network runner."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from skysift import ops
from skysift.backends.gpu.driver import Driver, Enqueue
from skysift.core.manifest import Manifest
from skysift.errors import BackendError
from skysift.models.checkpoint import load_weights
from skysift.models.fused import FusedOps
from skysift.models.layers import ConvBlock
from skysift.models.network import Network
from skysift.ops import DeviceArray
from skysift.ops.launch import torch_stream

TENSOR_CORE_CHANNELS = 8
"""cuDNN has fast fused kernels for channel counts that are multiples of this."""


class KernelOps(FusedOps):
    """CBAM and ASFF by skysift's kernels, on PyTorch's current stream."""

    def asff_fuse(self, sources: list[Tensor], logits: list[Tensor], factors: list[int]) -> Tensor:
        return ops.asff_fuse(sources, logits, factors)

    def cbam_channel_pool(self, x: Tensor, cell: int, window: int) -> tuple[Tensor, Tensor]:
        return ops.cbam_channel_pool(x, cell, window)

    def cbam_spatial_pool(self, x: Tensor, gate: Tensor, cell: int) -> Tensor:
        return ops.cbam_spatial_pool(x, gate, cell)

    def cbam_gate(self, x: Tensor, gate: Tensor, logits: Tensor, cell: int) -> Tensor:
        return ops.cbam_gate(x, gate, logits, cell)


class CudnnBlock(nn.Module):
    """A folded `ConvBlock` whose convolution, bias, shortcut and ReLU are one cuDNN call, not up to four passes."""

    def __init__(self, block: ConvBlock) -> None:
        super().__init__()
        self.block, self._cudnn_can_fuse = block, True

    def forward(self, x: Tensor) -> Tensor:
        return self._with_relu(x, None) if self.block.relu else self.block(x)

    def joined(self, x: Tensor, shortcut: Tensor) -> Tensor:
        return self._with_relu(x, shortcut)

    def _with_relu(self, x: Tensor, shortcut: Tensor | None) -> Tensor:
        conv = self.block.conv
        rest: tuple = (conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups)
        if self._cudnn_can_fuse:
            try:
                if shortcut is None:
                    return torch.cudnn_convolution_relu(x, conv.weight, *rest)
                return torch.cudnn_convolution_add_relu(x, conv.weight, shortcut, 1, *rest)
            except RuntimeError:  # it has no fused kernel for this layer on this card
                self._cudnn_can_fuse = False
        return self.block(x) if shortcut is None else self.block.joined(x, shortcut)


def _fuse_blocks(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, block in list(parent.named_children()):
            if isinstance(block, ConvBlock) and not block.leak:  # cuDNN fuses no leaky ReLU here
                channels = block.conv.in_channels, block.conv.out_channels
                if all(count % TENSOR_CORE_CHANNELS == 0 for count in channels):
                    parent.add_module(name, CudnnBlock(block))


@contextmanager
def _torch_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise BackendError("the GPU has too little free memory: free some, or use a smaller tile") from error
    except RuntimeError as error:
        first_line = str(error).strip().partition("\n")[0]
        raise BackendError(f"PyTorch failed on the GPU: {first_line}") from error


class TorchDriver(Driver):
    """PyTorch must do the capturing, so that its allocator sets the activations aside. All graphs share one pool."""

    def __init__(self, device: int) -> None:
        super().__init__(device)
        self._activations = torch.cuda.graph_pool_handle()

    @contextmanager
    def graph(self, work: Enqueue, stream: int) -> Iterator[Enqueue]:
        graph, capturing = torch.cuda.CUDAGraph(), torch_stream(stream, self.device)
        with (
            _torch_errors(),
            torch.cuda.stream(capturing),  # a capture that fails does not itself restore the current stream
            torch.cuda.graph(graph, self._activations, capturing, capture_error_mode="thread_local"),
        ):
            work(stream)

        def replay(stream: int) -> None:
            with _torch_errors(), torch.cuda.stream(torch_stream(stream, self.device)):
                graph.replay()

        try:
            yield replay
        finally:
            graph.reset()


class TorchRunner:
    def __init__(self, network: Network, manifest: Manifest, dtype: str, device: int) -> None:
        self.manifest, self.head_dtype, self._device = manifest, dtype, _torch_device(device)
        folded = network.for_inference(KernelOps())  # in float32, before rounding
        _fuse_blocks(folded)
        self._network = folded.to(self._device, getattr(torch, dtype), memory_format=torch.channels_last)  # type: ignore[call-overload]
        torch.cuda.synchronize(device)  # the pipeline's streams do not wait for the one that moved the weights

    @contextmanager
    def bind(self, images: DeviceArray, heads: Sequence[DeviceArray]) -> Iterator[Enqueue]:
        with _torch_errors():
            pixels, *targets = (torch.as_tensor(array, device=self._device) for array in (images, *heads))

        def enqueue(stream: int) -> None:
            with (
                _torch_errors(),
                torch.cuda.stream(torch_stream(stream, self._device.index)),
                torch.no_grad(),
                torch.autocast("cuda", enabled=False),  # the caller's autocast would hand the kernels mixed types
            ):
                for target, head in zip(targets, self._network(pixels), strict=True):
                    target.copy_(head)

        yield enqueue


def _torch_device(index: int) -> torch.device:
    return torch.device("cuda", index)


def open_network(weights: Path, dtype: str, device: int) -> tuple[TorchDriver, TorchRunner]:
    if not torch.cuda.is_available():
        built = torch.version.cuda
        reason = f"was built for CUDA {built}, which this driver does not run" if built else "was built without it"
        raise BackendError(f"the cuda back end needs PyTorch with CUDA, and torch {torch.__version__} {reason}")
    network, manifest = load_weights(weights)
    with _torch_errors():
        return TorchDriver(device), TorchRunner(network, manifest, dtype, device)
