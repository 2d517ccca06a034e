"""Finding the last convolutions of an export's head by the graph's structure, since simplifiers change names."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from skysift.core.manifest import SIZE_MULTIPLE
from skysift.zoo.ultralytics.export import Export, Unsupported
from skysift.zoo.ultralytics.trunk import attribute, upstream

NOT_RECOGNISED = "its head is not laid out as those of YOLOv8, YOLO11 and YOLO26 are"


@dataclass(frozen=True)
class Level:
    """The names of one stride's (B, channels, H, W) maps."""

    stride: int
    distances: str
    """From the cell's centre to the box's left, top, right and bottom, in strides and along the box's own axes."""
    bins: int
    """1 if those are plain numbers. Otherwise each is this many logits, over the distances 0, 1, 2 and so on."""
    logits: str
    angles: str | None
    squashed: bool
    """Whether `angles` are logits for the range from -45 to 135 degrees, and not radians."""

    @property
    def tensors(self) -> list[str]:
        return [name for name in (self.distances, self.logits, self.angles) if name]


def find_levels(graph: GraphProto, export: Export) -> list[Level]:
    """The head's levels, finest first. Raises `Unsupported` if it is not laid out as a known head is."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    strides = _strides(graph, constants)
    if (coarsest := max(export.stride, *strides.values())) > SIZE_MULTIPLE:
        raise Unsupported(f"its coarsest stride is {coarsest:g}, and skysift runs up to {SIZE_MULTIPLE}")

    def is_learnt(node: NodeProto) -> bool:
        return node.op_type == "Conv" and not _sums_bins(constants[node.input[1]])

    def decoding(tensors: list[str]) -> list[NodeProto]:
        return list(upstream(graph, tensors, lambda node: is_learnt(node) or node.op_type == "Shape"))

    everything = decoding([output.name for output in graph.output])
    # The first cosine turns the box's offset by its angle. An embedded NMS has others, further on.
    turning = decoding([node.output[0] for node in graph.node if node.op_type == "Cos"][:1])
    squashed = any(node.op_type == "Sigmoid" for node in turning)
    angles = {strides[node.output[0]]: node.output[0] for node in filter(is_learnt, turning)}
    maps: dict[float, list[tuple[str, int]]] = {}  # boxes come before classes wherever the two are joined
    for node in filter(is_learnt, everything):
        if (name := node.output[0]) not in angles.values():
            maps.setdefault(strides[name], []).append((name, constants[node.input[1]].dims[0]))
    if max(maps, default=0) != export.stride or angles.keys() != (maps.keys() if export.task == "obb" else set()):
        raise Unsupported(NOT_RECOGNISED)
    dfl = [node for node in everything if node.op_type == "Conv" and not is_learnt(node)]
    bins = constants[dfl[0].input[1]].dims[1] if dfl else 1
    if any([channels for _, channels in pair] != [4 * bins, len(export.classes)] for pair in maps.values()):
        raise Unsupported(f"{NOT_RECOGNISED}, for the {len(export.classes)} classes that it names")
    return [
        Level(int(stride), distances, bins, logits, angles.get(stride), squashed)
        for stride, ((distances, _), (logits, _)) in sorted(maps.items())
    ]


def _sums_bins(weights: TensorProto) -> bool:
    """Whether this is the fixed filter 0, 1, 2, ..., which takes the mean of a distribution over distances."""
    return weights.dims[0] == 1 and np.array_equal(numpy_helper.to_array(weights).ravel(), range(weights.dims[1]))


def _strides(graph: GraphProto, constants: dict[str, TensorProto]) -> dict[str, float]:
    """Pixels to a cell, for each tensor that comes from the image."""
    strides = {graph.input[0].name: 1.0}
    for node in graph.node:
        if not (known := [strides[name] for name in node.input if name in strides]):
            continue
        step = 1.0
        if node.op_type in ("Conv", "MaxPool", "AveragePool"):
            step = attribute(node, "strides", [1])[-1]
        elif node.op_type == "ConvTranspose":
            step = 1 / attribute(node, "strides", [1])[-1]
        elif node.op_type == "Resize":
            if len(node.input) != 3 or node.input[2] not in constants:
                raise Unsupported("its network resizes a map by other than a fixed factor")
            step = 1 / float(numpy_helper.to_array(constants[node.input[2]])[-1])
        strides.update(dict.fromkeys(node.output, known[0] * step))
    return strides
