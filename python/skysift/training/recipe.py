"""How a network is trained, and how its model then detects, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from skysift.core.manifest import SIZE_MULTIPLE
from skysift.core.records import Amount, Count
from skysift.core.window import MAX_TILE, MIN_TILE


@dataclass(frozen=True)
class Recipe:
    side: Count = 512
    """Of each training mosaic, in pixels."""
    batch_size: Count = 0
    """Mosaics a step. 0 sizes the batch to the device."""
    scales: tuple[Amount, Amount] = (0.65, 1.4)
    """The range of zooms."""
    resolutions: tuple[Amount, Amount] | None = None
    """In metres a pixel. Scenes whose resolution is known are zoomed across this range instead."""
    lengths: tuple[tuple[str, Amount, Amount, Amount], ...] = ()
    """Classes whose objects are zoomed to a length instead: the name, then the least, usual and most pixels."""
    degraded_share: Amount = 0.0
    """The share of crops that are made blurred, dim, hazy, noisy or compressed."""
    label_slack: Amount = 1.0
    """How many times too long the sides of an upright label may be: 1 for tight labels."""
    axial_classes: tuple[str, ...] = ()
    """Nearly square classes, such as planes, whose labels' first side is the object's own axis."""
    min_crops: tuple[Count, ...] = (128,)
    """The least side of a crop in pixels, for one mosaic after another. Small crops show many objects for their
    cost, and large ones show the unbroken ground that detection meets."""
    emphasis: tuple[tuple[str, Amount], ...] = ()
    """Classes to draw more often, and by what factor."""
    level_share: Amount = 0.0
    """The share of views that keep their top up. Oblique pictures have one; those from straight above do not."""
    box_loss: Literal["diou", "giou", "iou", "squared"] = "diou"
    optimizer: Literal["muon", "sgd"] = "muon"
    learning_rate: Amount = 4e-3
    weight_decay: Amount = 0.05

    def __post_init__(self) -> None:
        if not 4 * SIZE_MULTIPLE <= self.side <= MAX_TILE or self.side % SIZE_MULTIPLE:
            raise ValueError(f"side must be a multiple of {SIZE_MULTIPLE} from {4 * SIZE_MULTIPLE} to {MAX_TILE}")
        if self.learning_rate <= 0 or not all(factor > 0 for _, factor in self.emphasis):
            raise ValueError("learning_rate and emphasis must be above 0")
        if not all(0 < low <= usual <= high and low < high for _, low, usual, high in self.lengths):
            raise ValueError("lengths must each be a class, then a low, a usual and a high value, above 0")
        if self.label_slack < 1:
            raise ValueError("label_slack must be 1 or more")
        if min(self.min_crops, default=0) < SIZE_MULTIPLE:
            raise ValueError(f"min_crops must be sides of {SIZE_MULTIPLE} or more")
        if not all(0 < low <= high for low, high in filter(None, (self.scales, self.resolutions))):
            raise ValueError("scales and resolutions must each be a low and a high value, above 0")


@dataclass(frozen=True)
class DetectionDefaults:
    """The fields of the manifest that a preset chooses."""

    tile: Count = 1024
    overlap: Count = 192
    score: Amount | None = None
    """None has it measured for each class."""
    nms: Amount = 0.3
    nms_metric: Literal["diou", "iou"] = "diou"

    def __post_init__(self) -> None:
        if not MIN_TILE <= self.tile <= MAX_TILE or (self.score or 0) > 1 or not 0 < self.nms <= 1:
            raise ValueError(f"tile must be from {MIN_TILE} to {MAX_TILE}, and score and nms from 0 to 1")
