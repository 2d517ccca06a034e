"""What an Ultralytics export says of itself, in its ONNX metadata. The values are Python literals."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from skysift.core.manifest import SIZE_MULTIPLE, Manifest
from skysift.core.window import MIN_TILE

HEADS = ("Detect", "OBB", "OBB26", "v10Detect")
PADDING = 114
"""The grey level that these networks saw around their training images."""
NMS = {"detect": 0.7, "obb": 0.5}
"""By task, on the exact IoU. Ultralytics' 0.7 is on ProbIoU for oriented boxes, which is higher for the same pair."""
MAX_LITERAL = 1_000_000
"""Characters. Python's parser takes about a hundred times a literal's size in memory."""


class Unsupported(Exception):
    """Says what an export is that skysift cannot run, and what to do instead."""


@dataclass(frozen=True)
class Export:
    task: str
    classes: tuple[str, ...]
    size: int
    """The longer side of the images that it was exported for."""
    stride: int
    """Of its coarsest level."""

    @classmethod
    def parse(cls, metadata: Mapping[str, str]) -> Export:
        task, head = metadata["task"], metadata.get("head", HEADS[0])  # older exports do not name the head
        if task not in NMS:
            raise Unsupported(f"its task is {task!r}, and skysift runs only 'detect' and 'obb'")
        if head not in HEADS:
            raise Unsupported(f"its head is {head!r}, and skysift runs only {', '.join(HEADS)}")
        names, size, stride = (_literal(metadata, key) for key in ("names", "imgsz", "stride"))
        if not isinstance(names, dict | list) or not names:
            raise ValueError("its names are not a table of classes")
        return cls(task, tuple(str(names[index]) for index in range(len(names))), int(max(size)), int(stride))

    def manifest(self, strides: tuple[int, ...]) -> Manifest:
        tile = max(self.size, MIN_TILE)
        return Manifest(
            self.classes,
            strides,
            anchors=tuple((stride, stride) for stride in strides),
            tile=tile,
            overlap=max(tile // 5 // SIZE_MULTIPLE, 1) * SIZE_MULTIPLE,
            nms=NMS[self.task],
            nms_metric="iou",
            padding=PADDING,
        )


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    if len(metadata[key]) > MAX_LITERAL:
        raise Unsupported(f"its {key!r} metadata is longer than {MAX_LITERAL:,} characters")
    try:
        return ast.literal_eval(metadata[key])
    except (ValueError, SyntaxError, MemoryError, RecursionError) as error:
        raise ValueError(f"its {key} metadata is not a plain value") from error
