"""Reading and retyping skysift's ONNX models. Needs the `onnx` package, but not PyTorch."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper, numpy_helper

from skysift.core.manifest import METADATA_KEY, Manifest
from skysift.errors import ModelError

DOMAIN = "skysift"
"""Of the nodes for CBAM and ASFF. Their type is a step and its sizes, as in `AsffFuse_1_2_4`."""
INPUT = "images"
_STORED = ".stored"  # ends the name of a filter that is packed as float16


def output_names(manifest: Manifest) -> list[str]:
    """`head8`, `head16` and so on. Further heads of one stride are `head8_1`, `head8_2`."""
    repeats = [(stride, manifest.strides[:index].count(stride)) for index, stride in enumerate(manifest.strides)]
    return [f"head{stride}_{repeat}" if repeat else f"head{stride}" for stride, repeat in repeats]


def read(path: Path) -> tuple[ModelProto, dict[str, str]]:
    """Any ONNX model, and its metadata. Raises `ModelError` if it is damaged, or is not whole in one file."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (DecodeError, OSError) as error:
        raise ModelError(f"{path} is damaged or is not an ONNX model") from error
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in model.graph.initializer):
        raise ModelError(f"{path} keeps its weights in another file: save it as one file")
    return model, {entry.key: entry.value for entry in model.metadata_props}


def load(path: Path) -> tuple[ModelProto, Manifest]:
    """A skysift model. Raises `ModelError` as `read` does, and if it has no manifest."""
    model, metadata = read(path)
    return model, Manifest.from_json(metadata.get(METADATA_KEY), path)


def set_manifest(model: ModelProto, manifest: Manifest) -> None:
    """Makes the manifest the model's only metadata."""
    helper.set_model_props(model, {METADATA_KEY: manifest.to_json()})


def inlined(model: ModelProto) -> ModelProto:
    """A copy with each custom node replaced by its function's body."""
    return onnx.inliner.inline_local_functions(model)


def retype(tensor: TensorProto, dtype: type[np.generic], name: str | None = None) -> None:
    """Converts a constant in place, and renames it if `name` is given."""
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), name or tensor.name))


def replace_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    graph.ClearField("node")
    graph.node.extend(nodes)


def pack_filters(model: ModelProto) -> None:
    """Store float32 filters as float16 behind a Cast, which halves the file. Runtimes fold the Cast as they load.

    The first filters stay exact. They take small differences of large pixel values, so rounding them would cause
    most of the error.
    """
    casts = []
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) == 4 and tensor.dims[1] != 3:
            casts.append(helper.make_node("Cast", [tensor.name + _STORED], [tensor.name], to=TensorProto.FLOAT))
            retype(tensor, np.float16, tensor.name + _STORED)
    replace_nodes(model.graph, [*casts, *model.graph.node])


def unpack_filters(model: ModelProto) -> None:
    """The inverse of `pack_filters`."""
    for tensor in model.graph.initializer:
        if tensor.name.endswith(_STORED):
            retype(tensor, np.float32, tensor.name.removesuffix(_STORED))
    kept = [node for node in model.graph.node if not any(name.endswith(_STORED) for name in node.input)]
    replace_nodes(model.graph, kept)
