"""The ONNX model that goes into an engine. TensorRT takes each layer's precision from its types."""

from __future__ import annotations

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from skysift.zoo import onnx_model

HALF_QDQ_OPSET, HALF_QDQ_IR_VERSION = 19, 9
"""The first in which quantisation nodes take float16."""


def prepare(model: ModelProto, precision: str, plugins: bool) -> ModelProto:
    """A copy for an engine of `precision`. For "int8", `model` is already quantised, and the rest becomes float16.

    The custom nodes are either inlined or left without bodies, so that it never matters whether
    a version of TensorRT prefers a plugin to a function of the same name.
    """
    prepared = ModelProto()
    prepared.CopyFrom(model if plugins else onnx_model.inlined(model))
    prepared.ClearField("functions")
    prepared.graph.ClearField("value_info")
    onnx_model.unpack_filters(prepared)
    if precision == "int8":
        _make_symmetric(prepared)
    if precision != "fp32":
        _to_half(prepared)
    return prepared


def has_self_attention(model: ModelProto) -> bool:
    """Whether it multiplies two activations as matrices, so that its work grows with the square of a tile's area."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return any(node.op_type == "MatMul" and weights.isdisjoint(node.input) for node in model.graph.node)


def _to_half(model: ModelProto) -> None:
    graph = model.graph
    factors = {node.input[2] for node in graph.node if node.op_type == "Resize"}  # ONNX fixes these as float32
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in factors:
            onnx_model.retype(tensor, np.float16)
    for attribute in (a for node in graph.node if node.op_type == "Cast" for a in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
    for output in graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT16


def _make_symmetric(model: ModelProto) -> None:
    """TensorRT's INT8 is signed and centred on 0. Unsigned activations keep their range, at half the steps."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    ranges = {tuple(node.input[1:]) for node in model.graph.node if node.op_type == "QuantizeLinear"}
    for scale_name, zero_name in ranges:
        scale, zero = (numpy_helper.to_array(tensors[name]) for name in (scale_name, zero_name))
        if zero.dtype == np.uint8 or zero.any():
            limits, middle = np.iinfo(zero.dtype), zero.astype(np.int32)
            reach = scale * np.maximum(limits.max - middle, middle - limits.min)
            tensors[scale_name].CopyFrom(numpy_helper.from_array(np.asarray(reach / 127, np.float32), scale_name))
            tensors[zero_name].CopyFrom(numpy_helper.from_array(np.zeros(zero.shape, np.int8), zero_name))
    model.ClearField("opset_import")
    model.opset_import.append(helper.make_opsetid("", HALF_QDQ_OPSET))
    model.ir_version = max(model.ir_version, HALF_QDQ_IR_VERSION)
