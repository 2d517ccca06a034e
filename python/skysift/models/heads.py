"""The two kinds of head. In evaluation mode both give maps in the code of `skysift.models.coding`."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from skysift.core.manifest import BOX_CHANNELS
from skysift.models.coding import ANCHOR_STRIDES
from skysift.models.config import NetworkConfig
from skysift.models.layers import ConvBlock

INITIAL_SCORE = 0.005
"""What an untrained head says of every cell, since nearly all are background."""
INITIAL_LOGIT = math.log(INITIAL_SCORE / (1 - INITIAL_SCORE))
OBJECTNESS = 4
"""Its channel for each anchor. t_x, t_y, t_w and t_h come before it; the angle's bins and then the classes follow."""
ANGLE_BINS = 18
"""Over a half turn."""
MAX_GAIN = 4.0
"""The most that the bins' mean direction is lengthened by. Where it is very short it is noise, and bringing it to the
box's aspect would multiply any rounding error, so the box becomes squarer instead."""
SCORE_RANGE = (1e-4, 0.999)
"""Keeps a score's logit finite in float16."""


def bin_angles(device: torch.device | None = None) -> Tensor:
    return torch.arange(ANGLE_BINS, device=device) * (math.pi / ANGLE_BINS)


class Head(nn.Module):
    """3 x 3 convolutions, then a 1 x 1 that gives `fields` values and a logit for each class, for each anchor."""

    def __init__(self, widths: list[int], anchor_sides: list[float], fields: int, class_count: int) -> None:
        super().__init__()
        self.anchor_sides, self.fields = anchor_sides, fields
        """In pixels: for each map that this head gives, the square that an all-zero code stands for."""
        self.body = nn.Sequential(*(ConvBlock(widths[i], widths[i + 1], 3) for i in range(len(widths) - 1)))
        self.predict = nn.Conv2d(widths[-1], len(anchor_sides) * (fields + class_count), 1)
        nn.init.normal_(self.predict.weight, std=0.01)
        nn.init.zeros_(self.predict.get_parameter("bias"))

    def by_anchor(self, name: str) -> Tensor:
        """A view of the last convolution's "weight" or "bias": (anchors, fields + classes, ...)."""
        return self.predict.get_parameter(name).data.unflatten(0, (len(self.anchor_sides), -1))


class CodeHead(Head):
    """One box a cell, with no objectness."""

    def __init__(self, inputs: int, stride: int, config: NetworkConfig, class_count: int) -> None:
        level = config.head_strides.index(stride)
        widths = [inputs, *[config.head_widths[level]] * config.head_depths[level]]
        super().__init__(widths, [ANCHOR_STRIDES * stride], BOX_CHANNELS, class_count)
        self.by_anchor("bias")[:, BOX_CHANNELS:] = INITIAL_LOGIT

    def forward(self, x: Tensor) -> list[Tensor]:
        return [self.predict(self.body(x)).permute(0, 2, 3, 1)]


class AnchorHead(Head):
    """YOLOv3's head. In training mode it gives one map of raw values, (B, H, W, anchors, fields + classes)."""

    log_aspects: Tensor
    harmonics: Tensor

    def __init__(self, inputs: int, stride: int, config: NetworkConfig, class_count: int) -> None:
        level, anchors = config.head_strides.index(stride), config.anchors_at(stride)
        widths = [inputs, *[2 * config.head_widths[level]] * config.head_depths[level]]
        fields = OBJECTNESS + 1 + ANGLE_BINS * config.oriented
        super().__init__(widths, [math.sqrt(w * h) for w, h in anchors], fields, class_count)
        self.by_anchor("bias")[:, OBJECTNESS] = INITIAL_LOGIT
        self.oriented = config.oriented
        harmonics = [wave(k * bin_angles()) for k in (2, 4) for wave in (torch.cos, torch.sin)]
        self.register_buffer("harmonics", torch.stack(harmonics), persistent=False)
        self.register_buffer("log_aspects", torch.tensor([[math.log(w / h)] for w, h in anchors]), persistent=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        raw = self.predict(self.body(x)).permute(0, 2, 3, 1).unflatten(3, (len(self.anchor_sides), -1))
        return [raw] if self.training else list(self.coded(raw).unbind(3))

    def coded(self, raw: Tensor) -> Tensor:
        """The second paper's equation 3, restated as the code that every back end decodes."""
        t_w, t_h = raw[..., 2:3], raw[..., 3:4]
        log_aspect = t_w - t_h + self.log_aspects
        if self.oriented:
            # Means on the circle have no wrap-around, and that of 4a is the same for a square's two peaks.
            chances = raw[..., OBJECTNESS + 1 : self.fields].softmax(-1)
            cos2, sin2, cos4, sin4 = ((chances * wave).sum(-1, keepdim=True) for wave in self.harmonics)
            length = (log_aspect / (cos2 * cos2 + sin2 * sin2 + 1e-4).sqrt()).clamp(-MAX_GAIN, MAX_GAIN)
            direction = [length * cos2, length * sin2, cos4, sin4]
        else:
            zero = log_aspect * 0
            direction = [log_aspect, zero, zero + 1, zero]
        score = (raw[..., OBJECTNESS : OBJECTNESS + 1].sigmoid() * raw[..., self.fields :].sigmoid()).clamp(
            *SCORE_RANGE
        )
        return torch.cat([raw[..., :2].sigmoid() - 0.5, (t_w + t_h) / 2, *direction, (score / (1 - score)).log()], -1)
