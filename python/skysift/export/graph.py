"""A network as an ONNX model: uint8 NHWC in, any batch and size, with its manifest inside."""

from __future__ import annotations

import logging
import warnings

import onnx
import torch

from skysift.core.manifest import SIZE_MULTIPLE, Manifest
from skysift.export.nodes import OPSET, NodeOps, function_for
from skysift.models.network import Network
from skysift.zoo import onnx_model


def to_onnx(network: Network, manifest: Manifest) -> onnx.ModelProto:
    model = _trace(network.for_inference(NodeOps()), onnx_model.output_names(manifest))
    graph = model.graph
    custom = {node.op_type: node for node in graph.node if node.domain == onnx_model.DOMAIN}
    model.functions.extend(map(function_for, custom.values()))
    # The exporter's notes include stack traces, with the paths of the machine that ran it.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    onnx_model.pack_filters(model)
    onnx_model.set_manifest(model, manifest)
    onnx.checker.check_model(model)
    return model


def _trace(network: Network, outputs: list[str]) -> onnx.ModelProto:
    batch, rows, columns = torch.export.dims("batch", "rows", "columns")
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)  # lists unused operators
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network,
            (torch.zeros(2, 256, 288, 3, dtype=torch.uint8),),  # sizes of 1, or equal sizes, would be taken as fixed
            input_names=[onnx_model.INPUT],
            output_names=outputs,
            dynamic_shapes=({0: batch, 1: SIZE_MULTIPLE * rows, 2: SIZE_MULTIPLE * columns},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto
