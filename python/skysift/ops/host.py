"""Operations on arrays in host memory. They work in float64, except `decode`, and release the GIL."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from skysift import _cpu
from skysift.core.boxes import Floats, Image, Integers
from skysift.core.manifest import BOX_CHANNELS, NMS_METRICS, Manifest
from skysift.errors import OptionError


def iou(a: ArrayLike, b: ArrayLike) -> Floats:
    """The exact IoU of each of N boxes with each of M, as (N, M). A box without area overlaps nothing.

    Args:
        a: (N, 5) boxes as cx, cy, w, h and angle in radians.
        b: (M, 5) boxes.

    Raises:
        OptionError: A shape is wrong, a value is not finite, or a side is negative.
    """
    return _cpu.iou_matrix(_boxes(a, "a"), _boxes(b, "b"))


def nms(boxes: ArrayLike, scores: ArrayLike, class_ids: ArrayLike, threshold: float, metric: str = "diou") -> Integers:
    """`skysift.ops.nms` for arrays in host memory."""
    check_nms_rule(threshold, metric)
    rows = _boxes(boxes, "boxes")
    values = _finite(scores, "scores", ())
    if len(values) != len(rows):
        raise OptionError(f"there are {len(rows)} boxes but {len(values)} scores")
    return _cpu.nms(rows, values, _ids(class_ids, "class_ids", len(rows)), threshold, metric == "diou")


def batched_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    class_ids: ArrayLike,
    image_ids: ArrayLike,
    threshold: float,
    metric: str = "diou",
) -> Integers:
    """`skysift.ops.batched_nms` for arrays in host memory."""
    rows = _boxes(boxes, "boxes")
    classes, images = (
        np.unique(_ids(ids, name, len(rows)), return_inverse=True)[1]
        for ids, name in ((class_ids, "class_ids"), (image_ids, "image_ids"))
    )
    return nms(rows, scores, images * len(rows) + classes, threshold, metric)


def intersections(
    a: ArrayLike, groups_a: ArrayLike, b: ArrayLike, groups_b: ArrayLike
) -> tuple[Integers, Integers, Floats]:
    """Find the pairs of quadrilaterals that overlap and belong to one group.

    Args:
        a, b: (N, 4, 2) and (M, 4, 2) corners.
        groups_a, groups_b: (N,) and (M,) integers, such as the number of each one's image.

    Returns:
        For each pair, its index in `a`, its index in `b`, and the shared area.

    Raises:
        OptionError: A shape is wrong or a value is not finite.
    """
    first, second = _finite(a, "a", (4, 2)), _finite(b, "b", (4, 2))
    return _cpu.intersections(
        first, _ids(groups_a, "groups_a", len(first)), second, _ids(groups_b, "groups_b", len(second))
    )


def decode(heads: Sequence[Floats], manifest: Manifest, min_score: float) -> tuple[Floats, Floats, Integers]:
    """Turn the network's outputs for one image into boxes, before NMS.

    Args:
        heads: An (H, W, 7 + classes) array for each of the manifest's strides.
        manifest: The model's.
        min_score: Cells that score less are left out.

    Returns:
        (N, 5) boxes in pixels of the network's input, (N,) scores and (N,) class ids.

    Raises:
        OptionError: The heads do not fit the manifest.
    """
    channels = BOX_CHANNELS + len(manifest.classes)
    if [head.shape[2:] for head in heads] != [(channels,)] * len(manifest.strides):
        raise OptionError(f"expected {len(manifest.strides)} heads of shape (H, W, {channels})")
    levels = [(stride, *anchor) for stride, anchor in zip(manifest.strides, manifest.anchors, strict=True)]
    boxes, scores, class_ids = _cpu.decode(heads, levels, min_score)
    return boxes.reshape(-1, 5), scores, class_ids


def copy_pixels(source: Image, out: Image) -> None:
    """`out[...] = source` for uint8 (H, W, 3) arrays that share no memory, but faster where `out` is read by a GPU."""
    has_plain_rows = all(array.dtype == np.uint8 and array.strides[1:] == (3, 1) for array in (source, out))
    if has_plain_rows and source.shape == out.shape:
        _cpu.copy_rows(out, source)
    else:
        out[...] = source


def check_nms_rule(threshold: float, metric: str = "diou") -> None:
    if metric not in NMS_METRICS:
        raise OptionError(f"metric must be 'diou' or 'iou', not {metric!r}")
    if not 0 < threshold <= 1:
        raise OptionError(f"the NMS threshold must be above 0 and at most 1, not {threshold}")


def _finite(values: ArrayLike, name: str, row_shape: tuple[int, ...]) -> Floats:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise OptionError(f"{name} must be an array of numbers: {error}") from error
    if array.shape == (0,):
        array = array.reshape(0, *row_shape)
    if array.ndim == 0 or array.shape[1:] != row_shape:
        raise OptionError(f"{name} must have shape ({', '.join(map(str, ('N', *row_shape)))}), not {array.shape}")
    if not np.isfinite(array).all():
        raise OptionError(f"{name} holds NaN or infinity")
    return array


def _boxes(values: ArrayLike, name: str) -> Floats:
    boxes = _finite(values, name, (5,))
    if (boxes[:, 2:4] < 0).any():
        raise OptionError(f"{name} holds a negative width or height")
    return boxes


def _ids(values: ArrayLike, name: str, count: int) -> Integers:
    ids = np.asarray(values)
    whole = ids.dtype.kind in "iu" or (ids.dtype.kind == "f" and (ids == np.floor(ids)).all())
    if ids.shape != (count,) or not whole:
        raise OptionError(f"{name} must be {count} integers, not {ids.dtype} of shape {ids.shape}")
    return ids.astype(np.int64, copy=False)
