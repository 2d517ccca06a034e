"""Named networks, each with the recipe that trains it. docs/papers.md gives the reasons for the papers' ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, get_origin, get_type_hints

import msgspec

from skysift.errors import OptionError
from skysift.models.config import NetworkConfig
from skysift.training.recipe import DetectionDefaults, Recipe

WIDTH_RANGE = (1 / 32, 4)
MAX_BLOCKS = 4


@dataclass(frozen=True)
class Preset:
    network: NetworkConfig = field(default_factory=NetworkConfig)
    recipe: Recipe = field(default_factory=Recipe)
    detection: DetectionDefaults = field(default_factory=DetectionDefaults)

    def but(self, **changes: Any) -> Preset:
        """With other values for fields of any of its three parts, or for `width` or `blocks`."""
        try:
            width, blocks = _typed(float, changes.pop("width", 1), "width"), changes.pop("blocks", None)
            parts = [_changed(part, changes) for part in (self.network, self.recipe, self.detection)]
            if changes:
                known = sorted(f.name for part in parts for f in fields(part))
                raise ValueError(f"there is no setting {next(iter(changes))!r}; there are blocks, {', '.join(known)}")
            if not WIDTH_RANGE[0] <= width <= WIDTH_RANGE[1]:
                raise ValueError(f"width must be from {WIDTH_RANGE[0]:g} to {WIDTH_RANGE[1]}, not {width:g}")
            network = parts[0] if blocks is None else _with_blocks(parts[0], _typed(int, blocks, "blocks"))
        except ValueError as error:
            raise OptionError(str(error)) from None
        return Preset(network.scaled(width), *parts[1:])


def _changed(part: Any, changes: dict[str, Any]) -> Any:
    """Takes the changes that are meant for `part` out of `changes`."""
    kinds = get_type_hints(type(part), include_extras=True)
    return replace(part, **{name: _typed(kinds[name], changes.pop(name), name) for name in kinds if name in changes})


def _typed(kind: Any, value: Any, name: str) -> Any:
    """A single value stands for a list of one."""
    is_lone = get_origin(kind) is tuple and not isinstance(value, tuple | list)
    try:
        return msgspec.convert([value] if is_lone else value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name} cannot be {value!r}: {error}") from None


def _with_blocks(network: NetworkConfig, count: int) -> NetworkConfig:
    if not 1 <= count <= MAX_BLOCKS:
        raise ValueError(f"blocks must be from 1 to {MAX_BLOCKS}, not {count}")
    stages = zip(network.strides, network.depths, strict=True)
    return replace(network, depths=tuple(count if stride >= 4 else depth for stride, depth in stages))


_YOLOV3 = Preset().but(
    widths=(32, 64, 128, 256, 512, 1024),
    depths=(0, 1, 2, 8, 8, 4),
    stem_kernel=3,
    leak=0.1,
    auxiliary_strides=(),
    cbam_window=0,
    centred_gates=False,
    neck="fpn",
    neck_depth=2,
    head_widths=(128, 256, 512),
    head_depths=(1, 1, 1),
    anchors=((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)),
    oriented=False,
    side=608,
    batch_size=4,
    box_loss="squared",
    tile=608,
    nms=0.45,
    nms_metric="iou",
)
_AUXILIARY = _YOLOV3.but(auxiliary_strides=(8, 16, 32), attention="se", box_loss="giou")
_CBAM = _AUXILIARY.but(attention="cbam", box_loss="diou", nms_metric="diou", score=0.7)
SECOND_PAPERS_RECIPE: Mapping[str, Any] = {
    **{"side": 416, "tile": 416, "overlap": 96, "batch_size": 8},
    **{"optimizer": "sgd", "learning_rate": 0.001, "weight_decay": 0.005},
}
_BASELINE = _YOLOV3.but(**SECOND_PAPERS_RECIPE)

PRESETS = {
    "fast": Preset(),
    "fast-small": Preset().but(
        widths=(32, 64, 128, 192),
        depths=(1, 2, 2, 1),
        block="two-way",
        stem_kernel=6,
        auxiliary_strides=(),
        neck="fpn",
        head_strides=(4, 8, 16),
        head_widths=(32, 64, 96),
        head_depths=(1, 1, 1),
        side=384,
        scales=(0.75, 1.35),
        level_share=0.7,
        overlap=96,
        nms=0.45,
    ),
    "yolov3": _YOLOV3,
    "yolov3-aux": _AUXILIARY,
    "yolov3-aux-cbam": _CBAM,
    "yolov3-aux-cbam-asff": _CBAM.but(neck="asff"),
    "yolov3-uav": _BASELINE.but(
        block="two-way",
        blocks=2,
        head_strides=(4, 8, 16),
        head_widths=(64, 128, 256),
        anchors=((10, 18), (8, 30), (15, 35), (19, 55), (25, 54), (24, 82), (33, 60), (45, 88), (57, 130)),
        oriented=True,
    ),
    "yolov3-tiny": _BASELINE.but(
        block="tiny",
        widths=(16, 32, 64, 128, 256, 1024),
        depths=(0, 0, 0, 0, 0, 1),
        neck_depth=0,
        head_strides=(16, 32),
        head_widths=(128, 256),
        head_depths=(1, 1),
        anchors=((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)),
    ),
    "yolov3-resnet34": _BASELINE.but(
        block="resnet", widths=(64, 64, 128, 256, 512), depths=(0, 3, 4, 6, 3), stem_kernel=7, leak=0
    ),
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise OptionError(f"there is no preset {name!r}; the presets are {', '.join(PRESETS)}")
    return PRESETS[name]
