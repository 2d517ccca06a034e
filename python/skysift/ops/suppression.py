"""NMS where the arrays are: on the GPU for CUDA arrays, and otherwise on the CPU. Both keep the same boxes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skysift.errors import OptionError
from skysift.ops import host
from skysift.ops.arrays import REALS, TYPE_CODES, CudaArray, DeviceArray, is_on_gpu, view
from skysift.ops.launch import Stream, launching
from skysift.ops.native import cuda

Array = ArrayLike | CudaArray
IDS = ("int32", "int64")


def nms(
    boxes: Array,
    scores: Array,
    class_ids: Array,
    threshold: float,
    metric: str = "diou",
    *,
    stream: Stream | None = None,
) -> Any:
    """Greedy non-maximum suppression within each class.

    Args:
        boxes: (N, 5) as cx, cy, w, h and angle in radians.
        scores: (N,). Of equal scores, the lower index is the better.
        class_ids: (N,) integers.
        threshold: A box goes when its overlap with a better kept box is at least this. Above 0 and at most 1.
        metric: The overlap: "diou" or "iou".
        stream: For CUDA arrays, where the work is done. It is then waited for.

    Returns:
        The kept indices, best first. They are on the GPU if the arrays are.

    Raises:
        OptionError: A shape or type is wrong, a value is not finite, or a side is negative.
        BackendError: CUDA failed.
    """
    if any(map(is_on_gpu, (boxes, scores, class_ids))):
        return _on_gpu(boxes, scores, {"class_ids": class_ids}, threshold, metric, stream)
    return host.nms(boxes, scores, class_ids, threshold, metric)


def batched_nms(
    boxes: Array,
    scores: Array,
    class_ids: Array,
    image_ids: Array,
    threshold: float,
    metric: str = "diou",
    *,
    stream: Stream | None = None,
) -> Any:
    """`nms` over the boxes of many images at once. Boxes of different `image_ids`, (N,), never suppress each other."""
    if any(map(is_on_gpu, (boxes, scores, class_ids, image_ids))):
        return _on_gpu(boxes, scores, {"class_ids": class_ids, "image_ids": image_ids}, threshold, metric, stream)
    return host.batched_nms(boxes, scores, class_ids, image_ids, threshold, metric)


def _on_gpu(
    boxes: CudaArray, scores: CudaArray, ids: dict[str, CudaArray], threshold: float, metric: str, stream: Stream | None
) -> CudaArray:
    host.check_nms_rule(threshold, metric)
    rows = view(boxes, "boxes")
    count = len(rows) if rows.shape else 0
    arrays = [_checked(rows, "boxes", (count, 5), REALS), _checked(scores, "scores", (count,), REALS)]
    arrays += [_checked(values, name, (count,), IDS) for name, values in ids.items()]
    tables = [(array.pointer, TYPE_CODES[array.dtype], array.strides[0], array.strides[-1]) for array in arrays]
    image_ids = tables[3] if "image_ids" in ids else (0, 0, 0, 0)
    with launching(arrays, stream) as launch:
        kept = launch.empty(DeviceArray.contiguous(0, (count,), "int64"))
        if not count:
            return kept
        size = cuda.nms_workspace_bytes(1, count)
        scratch = view(launch.empty(DeviceArray.contiguous(0, (size + 8,), "uint8")), "scratch")
        summary = DeviceArray(scratch.pointer + size, (2,), np.dtype("int32"), (1,), stream=launch.stream)
        outputs = scratch.pointer, view(kept, "kept").pointer, summary.pointer
        cuda.nms(
            tables[0], tables[1], tables[2], image_ids, count, threshold, metric == "diou", *outputs, launch.stream
        )
        kept_count, invalid = summary.get().tolist()
    if invalid:
        wide_ids = ", or an id does not fit in 32 bits" * ("image_ids" in ids)
        raise OptionError(f"boxes or scores hold NaN or infinity, or a width or height is negative{wide_ids}")
    return kept[:kept_count]


def _checked(array: CudaArray, name: str, shape: tuple[int, ...], types: tuple[str, ...]) -> DeviceArray:
    seen = view(array, name)
    if seen.shape != shape or seen.dtype not in types:
        wanted = f"{' or '.join(types)} of shape {shape}"
        raise OptionError(f"{name} on a GPU must be {wanted}, not {seen.dtype} of shape {seen.shape}")
    return seen
