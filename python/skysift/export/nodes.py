"""The steps of CBAM and ASFF as single ONNX nodes, each with a function body of standard operators.

Any runtime can run the bodies, and TensorRT can run a plugin in their place. The bodies name no
float type, so they serve float32 and float16 alike.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import torch
from torch import Tensor

from skysift.models.fused import FusedOps
from skysift.zoo.onnx_model import DOMAIN

OPSET = 18


def _node(step: str, sizes: Sequence[int], inputs: list[Tensor], shapes: list[tuple[int, ...]]) -> Sequence[Tensor]:
    name = f"{DOMAIN}::{'_'.join([step, *map(str, sizes)])}"
    dtypes = [inputs[0].dtype] * len(shapes)
    return torch.onnx.ops.symbolic_multi_out(name, inputs, dtypes=dtypes, shapes=shapes, version=1)


class NodeOps(FusedOps):
    """Only for tracing: each step leaves a node, and computes nothing."""

    def asff_fuse(self, sources: list[Tensor], logits: list[Tensor], factors: list[int]) -> Tensor:
        return _node("AsffFuse", factors, [*sources, *logits], [sources[factors.index(1)].shape])[0]

    def cbam_channel_pool(self, x: Tensor, cell: int, window: int) -> tuple[Tensor, Tensor]:
        shape = (*x.shape[:2], *((side // cell if window else 1) for side in x.shape[2:]))
        mean, peak = _node("CbamChannelPool", (cell, window), [x], [shape, shape])
        return mean, peak

    def cbam_spatial_pool(self, x: Tensor, gate: Tensor, cell: int) -> Tensor:
        return _node("CbamSpatialPool", (cell,), [x, gate], [(x.shape[0], 2, *x.shape[2:])])[0]

    def cbam_gate(self, x: Tensor, gate: Tensor, logits: Tensor, cell: int) -> Tensor:
        return _node("CbamGate", (cell,), [x, gate, logits], [x.shape])[0]


class _Body:
    """Collects a function's nodes."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, operator: str, *inputs: str, **attributes: object) -> str:
        return self.many(operator, inputs, 1, **attributes)[0]

    def many(self, operator: str, inputs: Sequence[str], count: int, **attributes: object) -> list[str]:
        outputs = [f"{operator}{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(onnx.helper.make_node(operator, inputs, outputs, **attributes))  # type: ignore[arg-type]
        return outputs

    def upsample(self, x: str, factor: int) -> str:
        if factor == 1:
            return x
        scales = self(
            "Constant", value=onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [4], [1, 1, factor, factor])
        )
        rule = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return self("Resize", x, "", scales, **rule)

    def mean_and_peak(self, x: str, axes: list[int]) -> list[str]:
        over = self("Constant", value=onnx.helper.make_tensor("", onnx.TensorProto.INT64, [len(axes)], axes))
        return [self("ReduceMean", x, over), self("ReduceMax", x, over)]


def _asff_fuse(op: _Body, inputs: list[str], *factors: int) -> list[str]:
    count = len(factors)
    sources, logits = inputs[:count], inputs[count:]
    softmax = op("Softmax", op("Concat", *map(op.upsample, logits, factors), axis=1), axis=1)
    weights = op.many("Split", [softmax], count, axis=1, num_outputs=count)
    total, *terms = (op("Mul", op.upsample(x, k), w) for x, k, w in zip(sources, factors, weights, strict=True))
    for term in terms:
        total = op("Add", total, term)
    return [total]


def _cbam_channel_pool(op: _Body, inputs: list[str], cell: int, window: int) -> list[str]:
    if not window:
        return op.mean_and_peak(inputs[0], [2, 3])
    results = []
    for pool in ("AveragePool", "MaxPool"):
        blocks = op(pool, inputs[0], kernel_shape=[cell] * 2, strides=[cell] * 2) if cell > 1 else inputs[0]
        results.append(op(pool, blocks, kernel_shape=[window] * 2, pads=[window // 2] * 4))
    return results


def _cbam_spatial_pool(op: _Body, inputs: list[str], cell: int) -> list[str]:
    x, gate = inputs
    return [op("Concat", *op.mean_and_peak(op("Mul", x, op.upsample(gate, cell)), [1]), axis=1)]


def _cbam_gate(op: _Body, inputs: list[str], cell: int) -> list[str]:
    x, gate, logits = inputs
    return [op("Mul", op("Mul", x, op.upsample(gate, cell)), op("Sigmoid", logits))]


_BODIES = {
    "AsffFuse": _asff_fuse,
    "CbamChannelPool": _cbam_channel_pool,
    "CbamSpatialPool": _cbam_spatial_pool,
    "CbamGate": _cbam_gate,
}


def function_for(node: onnx.NodeProto) -> onnx.FunctionProto:
    step, *sizes = node.op_type.split("_")
    body, inputs = _Body(), [f"input{index}" for index in range(len(node.input))]
    outputs = _BODIES[step](body, inputs, *map(int, sizes))  # type: ignore[operator]
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_function(DOMAIN, node.op_type, inputs, outputs, body.nodes, opsets)
