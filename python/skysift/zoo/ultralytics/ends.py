"""The nodes that go before and after an export's network. models/coding.py says what the box code means."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from skysift.core.manifest import BOX_CHANNELS, Manifest
from skysift.zoo import onnx_model
from skysift.zoo.ultralytics.heads import Level

MIN_SIDE = 0.01
"""In strides. YOLO26 can give a side of 0 or less, which has no logarithm."""


class _Nodes:
    """Writes nodes one after another. A text operand is a tensor's name, and any other a constant."""

    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        self.written: list[NodeProto] = []

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        name = f"skysift.{len(self.written)}.{operator}"
        inputs = [self._tensor(operand, f"{name}.{index}") for index, operand in enumerate(operands)]
        self.written.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def halves(self, tensor: str, size: int) -> tuple[str, str]:
        """The first `size` channels, and the next."""
        return self("Slice", tensor, [0], [size], [1]), self("Slice", tensor, [size], [2 * size], [1])

    def _tensor(self, operand: Any, name: str) -> str:
        if isinstance(operand, str):
            return operand
        values = np.asarray(operand)
        values = values.astype(np.int64 if values.dtype.kind == "i" else np.float32)
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name


def attach(graph: GraphProto, levels: list[Level], manifest: Manifest) -> None:
    """Gives the graph skysift's input, uint8 (B, H, W, 3), and an output in the box code for each level."""
    op = _Nodes(graph)
    pixels = op("Transpose", op("Cast", onnx_model.INPUT, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    scaled = op("Mul", pixels, 1 / 255)
    for node in graph.node:
        node.input[:] = [scaled if name == graph.input[0].name else name for name in node.input]
    op.written += graph.node
    graph.ClearField("input")
    graph.ClearField("output")
    graph.input.append(
        helper.make_tensor_value_info(onnx_model.INPUT, TensorProto.UINT8, ["batch", "height", "width", 3])
    )
    for level, name in zip(levels, onnx_model.output_names(manifest), strict=True):
        head = op("Concat", *_box_code(op, level), level.logits, axis=1)
        op.written.append(helper.make_node("Transpose", [head], [name], perm=[0, 2, 3, 1]))
        shape = ["batch", None, None, BOX_CHANNELS + len(manifest.classes)]
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))  # type: ignore[arg-type]
    onnx_model.replace_nodes(graph, op.written)


def _box_code(op: _Nodes, level: Level) -> list[str]:
    """Seven channels, for an anchor of one stride. Nothing in them is large, so they keep their precision in half."""
    before, after = op.halves(_distances(op, level), 2)
    offset = op("Mul", op("Sub", after, before), 0.5)
    log_w, log_h = op.halves(op("Log", op("Max", op("Add", before, after), MIN_SIDE)), 1)
    size, aspect = op("Mul", op("Add", log_w, log_h), 0.5), op("Sub", log_w, log_h)
    if level.angles is None:
        zero = op("Mul", size, 0.0)
        return [offset, size, aspect, zero, op("Add", zero, 1.0), zero]

    angle = level.angles
    if level.squashed:
        angle = op("Mul", op("Sub", op("Sigmoid", angle), 0.25), math.pi)
    (cos, sin), twice, four_times = (
        (op("Cos", turn), op("Sin", turn)) for turn in (angle, op("Mul", angle, 2.0), op("Mul", angle, 4.0))
    )
    along, across = op.halves(offset, 1)
    x = op("Sub", op("Mul", along, cos), op("Mul", across, sin))
    y = op("Add", op("Mul", along, sin), op("Mul", across, cos))
    return [x, y, size, *(op("Mul", aspect, part) for part in twice), *four_times]


def _distances(op: _Nodes, level: Level) -> str:
    if level.bins == 1:
        return level.distances
    logits = op("Reshape", op("Transpose", level.distances, perm=[0, 2, 3, 1]), [0, 0, 0, 4, level.bins])
    weighted = op("Mul", op("Softmax", logits, axis=-1), np.arange(level.bins, dtype=np.float32))
    return op("Transpose", op("ReduceSum", weighted, [4], keepdims=0), perm=[0, 3, 1, 2])
