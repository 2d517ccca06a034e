"""An export's convolutional network: in float32, without what follows it, and for any batch and size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx.version_converter
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from skysift.zoo import onnx_model
from skysift.zoo.ultralytics.export import Unsupported

MIN_OPSET = 13
"""From here on, the operators in `ends` are written the same way."""
_REALS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def plain(model: ModelProto) -> ModelProto:
    """The same network in float32, with every constant an initialiser that is used directly."""
    graph = model.graph
    if any(node.op_type in ("DequantizeLinear", "ConvInteger") for node in graph.node):
        raise Unsupported("it is quantised; export it in float32 or half")
    if (channels := graph.input[0].type.tensor_type.shape.dim[1].dim_value) != 3:
        raise Unsupported(f"it takes images of {channels} channel{'s' * (channels != 1)}, and skysift gives it RGB")
    _sort(graph)
    if next((entry.version for entry in model.opset_import if not entry.domain), 0) < MIN_OPSET:
        model = onnx.version_converter.convert_version(model, MIN_OPSET)
    _hoist_constants(model.graph)
    _bypass_copies(model.graph)
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT16:
            onnx_model.retype(tensor, np.float32)
    model.graph.ClearField("value_info")
    model.ir_version = max(model.ir_version, 7)  # the first for MIN_OPSET
    return model


def upstream(
    graph: GraphProto, tensors: Iterable[str], stop: Callable[[NodeProto], bool] = lambda node: False
) -> Iterator[NodeProto]:
    """The nodes that `tensors` come from, depth first and earlier inputs first. It goes no further than a `stop`."""
    producers = {name: node for node in graph.node for name in node.output if name}
    waiting = list(tensors)[::-1]
    while waiting:
        if (node := producers.get(waiting.pop())) is not None:
            for name in node.output:
                producers.pop(name, None)
            yield node
            waiting += [] if stop(node) else node.input[::-1]


def cut(graph: GraphProto, tensors: list[str]) -> None:
    """Keep only what `tensors` need."""
    needed = {node.output[0] for node in upstream(graph, tensors)}
    _keep(graph.node, lambda node: node.output[0] in needed)
    used = {name for node in graph.node for name in node.input}
    _keep(graph.initializer, lambda tensor: tensor.name in used)


def free_size(graph: GraphProto) -> None:
    """In an export for one size, only the reshapes into and out of attention have that size written in them."""
    if not graph.input[0].type.tensor_type.shape.dim[2].dim_value:
        return
    constants = {tensor.name: tensor for tensor in graph.initializer}
    filters = {node.output[0]: constants[node.input[1]].dims[0] for node in graph.node if node.op_type == "Conv"}
    nodes: list[NodeProto] = []
    flattened = None  # the map that the attention under way started from
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[1] in constants:
            shape, name = numpy_helper.to_array(constants[node.input[1]]), f"{node.output[0]}.shape"
            if len(shape) == 4 and filters.get(node.input[0]) == shape[1] * shape[2]:
                flattened = node.input[0]  # (B, C, H, W) to (B, heads, C / heads, H W)
                graph.initializer.append(_integers(name, 0, shape[1], shape[2], -1))
            elif len(shape) == 4 and flattened and node.input[0] not in filters:
                nodes += _shape_like(graph, flattened, shape[1], name)
            else:
                raise Unsupported("its network is tied to one image size; export it with dynamic=True")
            node.input[1] = name
        nodes.append(node)
    onnx_model.replace_nodes(graph, nodes)


def _shape_like(graph: GraphProto, feature_map: str, channels: int, name: str) -> list[NodeProto]:
    """Nodes that make `name` the shape of `feature_map`, with other channels."""
    graph.initializer.extend([_integers(f"{name}.front", 0, channels), _integers(f"{name}.axes", 2, 3)])
    return [
        helper.make_node("Shape", [feature_map], [f"{name}.all"]),
        helper.make_node("Gather", [f"{name}.all", f"{name}.axes"], [f"{name}.sides"]),
        helper.make_node("Concat", [f"{name}.front", f"{name}.sides"], [name], axis=0),
    ]


def _integers(name: str, *values: int) -> TensorProto:
    return numpy_helper.from_array(np.array(values, np.int64), name)


def _sort(graph: GraphProto) -> None:
    """The conversion to half leaves its casts at the end, after the nodes that read them."""
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    needs = {index: [producers[n] for n in node.input if n in producers] for index, node in enumerate(graph.node)}
    if any(earlier >= index for index, inputs in needs.items() for earlier in inputs):
        onnx_model.replace_nodes(graph, [graph.node[index] for index in TopologicalSorter(needs).static_order()])


def _hoist_constants(graph: GraphProto) -> None:
    def is_tensor(node: NodeProto) -> bool:
        return node.op_type == "Constant" and node.attribute[0].name == "value"

    for node in filter(is_tensor, graph.node):
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
    _keep(graph.node, lambda node: not is_tensor(node))


def _bypass_copies(graph: GraphProto) -> None:
    """Identities, and the casts of a half export. Casts from integers occur only in the decoding, which is cut."""
    sources: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.op_type == "Identity" or (node.op_type == "Cast" and attribute(node, "to") in _REALS):
            sources[node.output[0]] = node.input[0]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def _keep(entries: Any, wanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(entries))):
        if not wanted(entries[index]):
            del entries[index]
