"""The shape of a network, as plain data that a checkpoint can store."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from skysift.core.records import Amount, Count

STRIDES = (1, 2, 4, 8, 16, 32)
CHANNEL_MULTIPLE = 8


@dataclass(frozen=True)
class NetworkConfig:
    """Widths, depths and switches of the one network definition. The defaults are the preset `fast`."""

    widths: tuple[Count, ...] = (32, 64, 128, 256)
    """Backbone channels of each stage. The last stage has stride 32, and each earlier one half the next one's."""
    depths: tuple[Count, ...] = (0, 1, 3, 2)
    """Blocks in each stage."""
    block: Literal["darknet", "two-way", "resnet", "tiny"] = "darknet"
    stem_kernel: Count = 8
    """Side of the first convolution, whose stride is the first stage's."""
    leak: Amount = 0.0
    """Slope of the activation below zero. INT8 runtimes fuse a plain ReLU into its convolution for free."""
    auxiliary_strides: tuple[Count, ...] = (16, 32)
    """Consecutive stages that the auxiliary branch runs beside. Empty: no such branch."""
    attention: Literal["cbam", "se", "none"] = "cbam"
    """What the auxiliary branch passes through where it joins the backbone."""
    cbam_window: Count = 224
    """Side in input pixels of the window that CBAM pools over; 0 pools over the whole input."""
    centred_gates: bool = True
    """Whether CBAM's logits are normalised."""
    neck: Literal["asff", "fpn"] = "asff"
    neck_depth: Count = 0
    """Pairs of a 3 x 3 and a 1 x 1 convolution that follow the fusion at each level."""
    head_strides: tuple[Count, ...] = (8, 16, 32)
    head_widths: tuple[Count, ...] = (64, 128, 128)
    head_depths: tuple[Count, ...] = (1, 2, 2)
    anchors: tuple[tuple[Amount, Amount], ...] = ()
    """Widths and heights in pixels for YOLOv3's heads. Empty: one box a cell, in the code of `models.coding`."""
    oriented: bool = True

    def __post_init__(self) -> None:
        if not 4 <= len(self.widths) == len(self.depths) <= len(STRIDES):
            raise ValueError(f"widths and depths need the same number of stages, from 4 to {len(STRIDES)}")
        if not 0 < len(self.head_strides) == len(self.head_widths) == len(self.head_depths):
            raise ValueError("head_strides, head_widths and head_depths need one value for each level")
        if min(self.widths + self.head_widths) < CHANNEL_MULTIPLE or min(self.head_depths) < 1:
            raise ValueError(f"widths must be at least {CHANNEL_MULTIPLE}, and head_depths at least 1")
        if self.stem_kernel < self.strides[0]:
            raise ValueError(f"stem_kernel must be at least the first stage's stride, {self.strides[0]}")
        for name, strides in (("head_strides", self.head_strides), ("auxiliary_strides", self.auxiliary_strides)):
            if strides and strides != tuple(s for s in self.strides if strides[0] <= s <= strides[-1]):
                raise ValueError(f"{name} must be consecutive strides out of {self.strides}")
        if self.strides[0] in self.auxiliary_strides:
            raise ValueError("the auxiliary branch cannot run beside the first stage")
        if self.neck == "asff" and self.head_strides[-1] != STRIDES[-1]:
            raise ValueError(f"ASFF needs a head at stride {STRIDES[-1]}")
        if self.head_strides[-1] < STRIDES[-2]:
            raise ValueError(f"the coarsest head must have stride {STRIDES[-2]} or {STRIDES[-1]}")
        if self.cbam_window and self.cbam_window % 64 != 32:
            raise ValueError("cbam_window must be 0 or an odd multiple of 32")
        if len(self.anchors) % len(self.head_strides) or not all(w > 0 and h > 0 for w, h in self.anchors):
            raise ValueError(f"anchors must be positive, and share out evenly among {len(self.head_strides)} levels")
        if not self.oriented and not self.anchors:
            raise ValueError("only a network with anchors can give upright boxes")

    @property
    def strides(self) -> tuple[int, ...]:
        return STRIDES[-len(self.widths) :]

    @property
    def task(self) -> int | None:
        """The DOTA task to score it by: 2 for upright boxes, and for oriented ones, whichever the labels allow."""
        return None if self.oriented else 2

    def width_at(self, stride: int) -> int:
        return self.widths[self.strides.index(stride)]

    def anchors_at(self, stride: int) -> list[tuple[float, float]]:
        """The smallest anchors go to the finest level. An oriented anchor's width is its short side."""
        ordered = sorted(self.anchors, key=lambda size: size[0] * size[1])
        count = len(ordered) // len(self.head_strides)
        sizes = ordered[self.head_strides.index(stride) * count :][:count]
        return [(min(size), max(size)) for size in sizes] if self.oriented else sizes

    def scaled(self, factor: float) -> NetworkConfig:
        """With `factor` times the channels, in whole multiples of 8, as vector units and tensor cores want."""

        def scale(widths: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(CHANNEL_MULTIPLE * max(round(factor * width / CHANNEL_MULTIPLE), 1) for width in widths)

        return replace(self, widths=scale(self.widths), head_widths=scale(self.head_widths))
