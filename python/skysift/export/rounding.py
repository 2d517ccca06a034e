"""Rounding filters so that their errors cancel in the convolution's output.

Neighbouring pixels and channels are alike, so what one weight loses in rounding can be added to the weights that are
still to be rounded. This is the method of GPTQ (Frantar and others, 2022). It costs nothing when the model runs.
"""

from __future__ import annotations

import math

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper

from skysift.core.boxes import Floats, Image
from skysift.zoo import onnx_model
from skysift.zoo.ultralytics.trunk import attribute

PATCHES_A_SIDE = 16
"""A map is sampled at about this many rows and columns."""
MAX_BLOCK = 1152
"""Weights of a filter that make up for one another. Memory and time grow with the square of this."""
DAMPING = 0.01
"""Added to the moments' diagonal, as a share of its mean, so that the result does not fit the crops too closely."""


def round_filters(quantised: onnx.ModelProto, exact: onnx.ModelProto, crops: list[Image]) -> None:
    """Chooses the integers of `quantised`'s filters anew, in place. Their scales and their range stay as they are.

    Args:
        quantised: A Q/DQ model whose filters are symmetric, with a scale for each.
        exact: The float model that it was made from, with the same names for its nodes.
        crops: Images like those that the model will see.
    """
    tensors = {tensor.name: tensor for tensor in quantised.graph.initializer}
    dequantisers = {node.output[0]: node for node in quantised.graph.node if node.op_type == "DequantizeLinear"}
    filters = {node.name: dequantisers.get(node.input[1]) for node in quantised.graph.node if node.op_type == "Conv"}
    convolutions = [node for node in exact.graph.node if filters.get(node.name)]
    originals = {tensor.name: numpy_helper.to_array(tensor) for tensor in exact.graph.initializer}
    shapes = [originals[node.input[1]].shape for node in convolutions]
    for node, moments in zip(convolutions, _input_moments(exact, convolutions, shapes, crops), strict=True):
        stored, scales = (tensors[name] for name in filters[node.name].input[:2])  # type: ignore[union-attr]
        steps = originals[node.input[1]] / numpy_helper.to_array(scales).reshape(-1, 1, 1, 1)
        groups = attribute(node, "group", 1)
        blocks = steps.reshape(groups, len(steps) // groups, -1, moments.shape[-1]).swapaxes(1, 2)
        limit = int(np.abs(numpy_helper.to_array(stored).astype(int)).max())
        rounded = compensated(blocks, moments, limit).swapaxes(1, 2).reshape(steps.shape)
        stored.CopyFrom(numpy_helper.from_array(rounded.astype(np.int8), stored.name))


def compensated(weights: Floats, moments: Floats, limit: int) -> Floats:
    """Whole numbers within `limit` of 0 whose products with the inputs are close to those of `weights`.

    Args:
        weights: (..., filters, N).
        moments: (..., N, N), the sum of the inputs' outer products.
        limit: The largest magnitude in the result.
    """
    size = weights.shape[-1]
    power = np.trace(moments, axis1=-2, axis2=-1)[..., None, None] / size
    # With moments = L L', the squared error is |errors L|², and its term i holds only the errors from i on.
    lower = np.linalg.cholesky(moments / np.where(power > 0, power, 1) + DAMPING * np.eye(size))
    rounded, errors = np.zeros(weights.shape), np.zeros(weights.shape)
    for i in reversed(range(size)):
        owed = (errors[..., i + 1 :] @ lower[..., i + 1 :, i, None])[..., 0] / lower[..., i, i, None]
        rounded[..., i] = np.clip(np.rint(weights[..., i] + owed), -limit, limit)
        errors[..., i] = weights[..., i] - rounded[..., i]
    return rounded


def _input_moments(
    model: onnx.ModelProto, convolutions: list[onnx.NodeProto], shapes: list[tuple[int, ...]], crops: list[Image]
) -> list[Floats]:
    """(groups, blocks, N, N) for each convolution, whose filters have that one of `shapes`."""
    import onnxruntime

    names = sorted({node.input[0] for node in convolutions})
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(tapped.SerializeToString(), providers=["CPUExecutionProvider"])
    moments: list[np.ndarray] = [np.zeros((), np.float32)] * len(convolutions)
    for crop in crops:
        maps = dict(zip(names, session.run(names, {onnx_model.INPUT: crop[None]}), strict=True))
        for index, (node, shape) in enumerate(zip(convolutions, shapes, strict=True)):
            patches = _patches(maps[node.input[0]][0], node, shape)
            moments[index] = moments[index] + patches @ patches.swapaxes(-1, -2)
    return moments


def _patches(feature_map: Floats, node: onnx.NodeProto, shape: tuple[int, ...]) -> Floats:
    """What filters of `shape` see at some places of a (C, H, W) map, as (groups, blocks, N, places)."""
    _, channels, *kernel = shape
    down, across = attribute(node, "dilations", [1, 1])
    reach = np.subtract(kernel, 1) * (down, across) + 1
    padded = np.pad(feature_map, [(0, 0), *((side // 2, side // 2) for side in reach)])
    step = max(feature_map.shape[1] // PATCHES_A_SIDE, 1)
    windows = sliding_window_view(padded, tuple(reach), (1, 2))[:, ::step, ::step, ::down, ::across]
    area = math.prod(kernel)
    block = max((count for count in range(1, MAX_BLOCK // area + 1) if channels % count == 0), default=1)
    return windows.transpose(0, 3, 4, 1, 2).reshape(len(feature_map) // channels, channels // block, block * area, -1)
