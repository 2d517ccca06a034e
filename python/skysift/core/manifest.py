"""What a model says of itself. Every model file carries one, as JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from skysift.core.records import Amount, Count
from skysift.errors import ModelError

FORMAT_VERSION = 2
METADATA_KEY = "skysift"
"""The manifest's key in ONNX and safetensors metadata."""
BOX_CHANNELS = 7
"""Channels of a head that describe the box. One logit for each class follows them."""
SIZE_MULTIPLE = 32
"""A network's input is a whole number of its coarsest cells."""
NMS_METRICS = ("diou", "iou")


class _Versioned(msgspec.Struct):
    format_version: int


@dataclass(frozen=True)
class ClassProfile:
    """What is known of one class. Each range is a low and a high value, and None means unknown."""

    score: Amount | None = None
    """The default threshold, measured on images that were not trained on."""
    length_px: tuple[Amount, Amount] | None = None
    """The long sides at which the network learnt the class, in pixels of its input."""
    length_m: tuple[Amount, Amount] | None = None
    """The long sides that such an object can have on the ground."""
    width_m: tuple[Amount, Amount] | None = None
    """Likewise, the short sides."""
    typical_length_m: Amount | None = None

    def __post_init__(self) -> None:
        if self.score is not None and self.score > 1:
            raise ValueError("a class's score must be from 0 to 1")
        if not all(0 < low <= high for low, high in filter(None, (self.length_px, self.length_m, self.width_m))):
            raise ValueError("a class's sizes must each be a low and a high value, above 0")


@dataclass(frozen=True)
class Manifest:
    classes: tuple[str, ...]
    strides: tuple[Count, ...]
    """One for each head. A level with several anchors has a head for each, so its stride repeats."""
    anchors: tuple[tuple[Amount, Amount], ...]
    """For each head, the width and height in pixels of the box that an all-zero output stands for."""
    tile: Count = 1024
    overlap: Count = 192
    score: Amount = 0.25
    nms: Amount = 0.3
    nms_metric: str = "diou"
    """What `nms` is a threshold on: "diou" or "iou"."""
    padding: Count = 0
    """The grey level that fills a tile where it overhangs the image."""
    gsd: tuple[Amount, Amount] | None = None
    """Finest and coarsest ground resolution of the training images in metres a pixel, where known."""
    profiles: tuple[ClassProfile, ...] = ()
    """One for each class, or none, as in format version 1."""
    training_data: str = ""
    precision: str = "fp32"
    format_version: Count = FORMAT_VERSION

    def __post_init__(self) -> None:
        if not self.classes or not all(isinstance(name, str) for name in self.classes):
            raise ValueError("classes must be a list of names")
        if not self.strides or any(stride < 1 or SIZE_MULTIPLE % stride for stride in self.strides):
            raise ValueError(f"strides must divide {SIZE_MULTIPLE}")
        if len(self.anchors) != len(self.strides) or not all(w > 0 and h > 0 for w, h in self.anchors):
            raise ValueError("each stride needs one anchor of positive size")
        if self.gsd is not None and not 0 < self.gsd[0] <= self.gsd[1]:
            raise ValueError("gsd must be the finest and then the coarsest resolution, above 0")
        if len(self.profiles) not in (0, len(self.classes)):
            raise ValueError("profiles must have one entry for each class")
        if self.nms_metric not in NMS_METRICS:
            raise ValueError(f"nms_metric must be one of {', '.join(NMS_METRICS)}")
        if self.padding not in range(256):
            raise ValueError("padding must be from 0 to 255")

    def class_profiles(self) -> tuple[ClassProfile, ...]:
        """One for each class, even where nothing is known."""
        return self.profiles or (ClassProfile(),) * len(self.classes)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | None, source: Path) -> Manifest:
        """Parse the manifest that was found in the file `source`."""
        if text is None:
            raise ModelError(f"{source} is not a skysift model: it has no manifest")
        try:
            if (version := msgspec.json.decode(text, type=_Versioned).format_version) > FORMAT_VERSION:
                raise ModelError(f"{source} has format version {version}: upgrade skysift to open it")
            # Each version only adds fields, whose defaults give the earlier ones' behaviour.
            return replace(msgspec.json.decode(text, type=cls), format_version=FORMAT_VERSION)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ModelError(f"{source} has a damaged manifest: {error}") from error
