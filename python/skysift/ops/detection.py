"""Decoding and NMS of a batch of heads, wholly on the GPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skysift.core.manifest import BOX_CHANNELS, Manifest
from skysift.errors import OptionError
from skysift.ops.arrays import REALS, TYPE_CODES, DeviceArray
from skysift.ops.attention import MAX_ELEMENTS
from skysift.ops.host import check_nms_rule
from skysift.ops.native import cuda

DETECTION = np.dtype([("box", "f4", (5,)), ("score", "f4"), ("class_id", "i4"), ("cell", "i4")])
SUMMARY = np.dtype([("kept", "i4"), ("invalid", "i4")])
"""`Detection` and `Summary` in csrc/cuda/ops.h."""


def head_shapes(manifest: Manifest, images: int, height: int, width: int) -> list[tuple[int, int, int, int]]:
    channels = BOX_CHANNELS + len(manifest.classes)
    return [(images, height // stride, width // stride, channels) for stride in manifest.strides]


def count_cells(shapes: Sequence[Sequence[int]]) -> int:
    """In one image's heads: the most boxes that it can have."""
    return sum(rows * columns for _, rows, columns, _ in shapes)


def workspace_bytes(shapes: Sequence[Sequence[int]]) -> int:
    return cuda.nms_workspace_bytes(shapes[0][0], count_cells(shapes))


class HeadDecoder:
    """Runs `decode` and then `nms` for each image of a batch, without allocating or waiting.

    Args:
        heads: Contiguous (B, H, W, 7 + classes) arrays of float16 or float32, one for each of the manifest's strides.
        manifest: The model's.
        workspace: A 16-byte aligned pointer to `workspace_bytes` of device memory.

    Raises:
        OptionError: The heads do not fit the manifest.
    """

    def __init__(self, heads: Sequence[DeviceArray], manifest: Manifest, workspace: int) -> None:
        images, channels, dtype = len(heads[0]), BOX_CHANNELS + len(manifest.classes), heads[0].dtype
        expected = [DeviceArray.contiguous(0, (images, *head.shape[1:3], channels), dtype) for head in heads]
        layouts = [DeviceArray(0, head.shape, head.dtype, head.strides) for head in heads]
        if layouts != expected or len(heads) != len(manifest.strides) or dtype not in REALS:
            raise OptionError(f"expected {len(manifest.strides)} contiguous float heads of shape (B, H, W, {channels})")
        if any(head[:1].span > MAX_ELEMENTS for head in heads):
            raise OptionError("a head has 2**31 values or more for one image: use smaller tiles")
        levels = zip(heads, manifest.strides, manifest.anchors, strict=True)
        self._heads = [(head.pointer, head.shape[1], head.shape[2], stride, *anchor) for head, stride, anchor in levels]
        self._type, self._channels, self._workspace = TYPE_CODES[dtype], channels, workspace
        self._is_diou = manifest.nms_metric == "diou"

    def enqueue(self, images: int, min_score: float, nms: float, found: int, summaries: int, stream: int) -> None:
        """Detect in the first `images` of the batch.

        `found` points to (images, cells) of `DETECTION`, and `summaries` to (images,) of `SUMMARY`, in device or pinned
        memory and 16-byte aligned. Only the boxes that are kept are written, best first.
        """
        check_nms_rule(nms)
        buffers = self._workspace, found, summaries
        cuda.detect(self._type, self._heads, images, self._channels, min_score, nms, self._is_diou, *buffers, stream)
