"""PyTorch as the device pipeline's network runner."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from skysift import ops
from skysift.backends.gpu.driver import Driver, Enqueue
from skysift.core.manifest import Manifest
from skysift.errors import BackendError
from skysift.models.checkpoint import load_weights
from skysift.models.fused import FusedOps
from skysift.models.network import Network
from skysift.ops import DeviceArray
from skysift.ops.launch import torch_stream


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


class TorchDriver(Driver):
    """PyTorch must do the capturing, so that its allocator sets the graph's activations aside."""

    @contextmanager
    def graph(self, work: Enqueue, stream: int) -> Iterator[Enqueue]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch_stream(stream, self.device), capture_error_mode="thread_local"):
            work(stream)

        def replay(stream: int) -> None:
            with torch.cuda.stream(torch_stream(stream, self.device)):
                graph.replay()

        try:
            yield replay
        finally:
            graph.reset()


class TorchRunner:
    def __init__(self, network: Network, manifest: Manifest, dtype: str, device: int) -> None:
        self.manifest, self.head_dtype, self._device = manifest, dtype, device
        folded = network.for_inference(KernelOps())  # in float32, before rounding
        self._network = folded.to(f"cuda:{device}", getattr(torch, dtype), memory_format=torch.channels_last)  # type: ignore[call-overload]
        torch.cuda.synchronize(device)  # the pipeline's streams do not wait for the one that moved the weights

    @contextmanager
    def bind(self, images: DeviceArray, heads: Sequence[DeviceArray]) -> Iterator[Enqueue]:
        pixels, *targets = (torch.as_tensor(array, device=f"cuda:{self._device}") for array in (images, *heads))

        def enqueue(stream: int) -> None:
            # The caller's autocast would hand the kernels mixed types.
            with (
                torch.cuda.stream(torch_stream(stream, self._device)),
                torch.no_grad(),
                torch.autocast("cuda", enabled=False),
            ):
                try:
                    for target, head in zip(targets, self._network(pixels), strict=True):
                        target.copy_(head)
                except torch.OutOfMemoryError as error:
                    raise BackendError(f"the GPU has too little free memory for tiles of {images.shape}") from error

        yield enqueue


def open_network(weights: Path, dtype: str, device: int) -> tuple[TorchDriver, TorchRunner]:
    if not torch.cuda.is_available():
        reason = "was built without CUDA" if torch.version.cuda is None else "cannot use this machine's NVIDIA driver"
        raise BackendError(f"the cuda back end needs PyTorch with CUDA, and torch {torch.__version__} {reason}")
    return TorchDriver(device), TorchRunner(*load_weights(weights), dtype, device)
