"""Post-training quantisation to ONNX Q/DQ nodes, calibrated on real images."""

from __future__ import annotations

import logging
import math
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO

import numpy as np
import onnx

from skysift.backends.protocol import Tile
from skysift.core.boxes import Image
from skysift.core.manifest import Manifest
from skysift.core.telemetry import quiet_nncf
from skysift.core.window import Window
from skysift.datasets.dataset import LabelledImage
from skysift.export.rounding import round_filters
from skysift.zoo import onnx_model

CROPS, CROP_SIDE = 128, 384
ROUNDING_CROPS = 32
"""More of them hardly change how filters are rounded."""


def calibration_crops(scenes: list[LabelledImage], manifest: Manifest) -> list[Image]:
    """Squares around objects drawn evenly from the scenes, since objects give the strongest activations."""
    rng = np.random.default_rng(0)
    crops = []
    for index, count in zip(*np.unique(np.arange(CROPS) * len(scenes) // CROPS, return_counts=True), strict=True):
        with scenes[index].open() as scene:
            view = scene.view(scene.zoom_for(manifest.gsd))
            size, boxes = np.array([view.width, view.height]), view.from_image(scenes[index].boxes)
            for centre in rng.choice(boxes[:, :2] if len(boxes) else rng.random((count, 2)) * size, count):
                left, top = np.clip(centre - CROP_SIDE / 2, 0, np.maximum(size - CROP_SIDE, 0)).astype(int).tolist()
                view.release(top)
                window = Window(left, top, left + CROP_SIDE, top + CROP_SIDE)
                crops.append(Tile(view.read(window), window.shape).padded(manifest.padding))
    return crops


def quantise(model: onnx.ModelProto, manifest: Manifest, crops: list[Image]) -> onnx.ModelProto:
    """A copy of a float model with its convolutions in INT8, for the range of activations that `crops` give."""
    plain = onnx_model.inlined(model)
    onnx_model.unpack_filters(plain)
    for index, node in enumerate(plain.graph.node):
        node.name = f"{node.op_type}_{index}"
    in_float, is_asymmetric = _attention_nodes(plain) + _coding_nodes(plain), needs_asymmetric_ranges(plain)
    if is_asymmetric:
        in_float += _around_self_attention(plain)
    with quiet_nncf() as nncf, redirect_stdout(StringIO()):  # it draws progress bars on stdout
        nncf.set_log_level(logging.ERROR)
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet

        settings = nncf.AdvancedQuantizationParameters(
            # Filters keep to 7 bits: without VNNI, x86 adds pairs of 8-bit products in 16 bits, which saturate.
            overflow_fix=nncf.OverflowFix.ENABLE,
            # The default, the mean of the crops' maxima, clips objects' peaks and doubles the error in scores.
            activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
            disable_bias_correction=True,  # it adds error here
        )
        quantised = nncf.quantize(
            plain,
            nncf.Dataset([{onnx_model.INPUT: crop[None]} for crop in crops]),
            subset_size=len(crops),
            ignored_scope=nncf.Scope(names=in_float, validate=False),
            preset=nncf.QuantizationPreset.MIXED if is_asymmetric else nncf.QuantizationPreset.PERFORMANCE,
            advanced_parameters=settings,
        )
        if is_asymmetric:
            _make_unsigned(quantised)
            round_filters(quantised, plain, crops[:: math.ceil(len(crops) / ROUNDING_CROPS)])
    quantised.graph.ClearField("value_info")
    onnx_model.set_manifest(quantised, replace(manifest, precision="int8"))
    return quantised


def needs_asymmetric_ranges(model: onnx.ModelProto) -> bool:
    """Whether it has SiLU, or convolves part of a Split, as Ultralytics' networks do and skysift's do not.

    SiLU goes only to -0.28, so a range that is centred on 0 would waste half its steps.
    """
    nodes = model.graph.node
    gated = [{node.input[0], node.output[0]} for node in nodes if node.op_type == "Sigmoid"]
    parts = {name for node in nodes if node.op_type == "Split" for name in node.output}
    has_silu = any(node.op_type == "Mul" and set(node.input) in gated for node in nodes)
    return has_silu or any(node.op_type == "Conv" and node.input[0] in parts for node in nodes)


def _make_unsigned(model: onnx.ModelProto) -> None:
    """The same activations as uint8. OpenVINO 2026.5 gives wrong results after a Split of signed ones."""
    zero_points = {node.input[2] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    for tensor in model.graph.initializer:
        if tensor.name in zero_points and tensor.data_type == onnx.TensorProto.INT8:
            shifted = onnx.numpy_helper.to_array(tensor).astype(int) - np.iinfo(np.int8).min
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(shifted, np.uint8), tensor.name))


def _attention_nodes(model: onnx.ModelProto) -> list[str]:
    """CBAM's pools, small convolutions and sigmoids, and self-attention, which stay in floating point."""
    return [
        node.name
        for node in model.graph.node
        if node.op_type in ("AveragePool", "ReduceMean", "ReduceMax", "Sigmoid", "Softmax", "MatMul")
        or (node.op_type == "Conv" and ".attention." in node.input[1])
    ]


def _around_self_attention(model: onnx.ModelProto) -> list[str]:
    """All from a map's reshaping into tokens up to the next dense convolution: conversions there cost time."""
    depthwise = {tensor.name for tensor in model.graph.initializer if tensor.dims[1:2] == [1]}
    inside: set[str] = set()
    names = []
    for node in model.graph.node:
        is_dense = node.op_type == "Conv" and node.input[1] not in depthwise
        if node.op_type == "Reshape" or not (is_dense or inside.isdisjoint(node.input)):
            inside.update(node.output)
            names.append(node.name)
    return names


def _coding_nodes(model: onnx.ModelProto) -> list[str]:
    """All that follows a head's last convolutions: arithmetic on boxes and scores, which eight bits would blur."""
    convolved: set[str] = set()  # tensors that some convolution still depends on
    names = []
    for node in reversed(model.graph.node):  # they are in topological order
        if node.op_type == "Conv" or not convolved.isdisjoint(node.output):
            convolved.update(node.input)
        elif node.op_type != "Constant":
            names.append(node.name)
    return names
