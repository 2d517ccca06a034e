"""The memory-bound steps of CBAM and ASFF, each of which can run as one kernel or one ONNX node."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skysift.models.layers import upsample


class FusedOps:
    """The steps in plain PyTorch, on (B, C, H, W) tensors. This defines them; subclasses run them otherwise."""

    def asff_fuse(self, sources: list[Tensor], logits: list[Tensor], factors: list[int]) -> Tensor:
        """The sources, each `factor` times coarser, summed by the softmax of their one-channel logits."""
        weights = torch.cat([upsample(x, k) for x, k in zip(logits, factors, strict=True)], 1).softmax(1).split(1, 1)
        terms = [upsample(x, k) * weight for x, k, weight in zip(sources, factors, weights, strict=True)]
        return sum(terms[1:], terms[0])

    def cbam_channel_pool(self, x: Tensor, cell: int, window: int) -> tuple[Tensor, Tensor]:
        """The mean and the maximum of each channel, for each `cell` x `cell` block, over `window` x `window` blocks.

        A window is centred on its block and ends at the map's edge. With `window` 0 the map is one block.
        """
        if not window:
            return x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
        mean, peak = (F.avg_pool2d(x, cell), F.max_pool2d(x, cell)) if cell > 1 else (x, x)
        reach = window // 2
        # On CUDA, padded average pooling of channels-last maps has wrong gradients (pytorch/pytorch#188344).
        mean = mean.contiguous()
        return F.avg_pool2d(mean, window, 1, reach, count_include_pad=False), F.max_pool2d(peak, window, 1, reach)

    def cbam_spatial_pool(self, x: Tensor, gate: Tensor, cell: int) -> Tensor:
        """(B, 2, H, W): the mean and the maximum over channels of `x` times its block's `gate`."""
        x = x * upsample(gate, cell)
        return torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)

    def cbam_gate(self, x: Tensor, gate: Tensor, logits: Tensor, cell: int) -> Tensor:
        """`x` times its block's `gate`, times the sigmoid of the (B, 1, H, W) `logits`."""
        return x * upsample(gate, cell) * torch.sigmoid(logits)


class FusingModule(nn.Module):
    """A module whose steps `Network.for_inference` can swap."""

    ops = FusedOps()
