"""Ultralytics' detect and OBB exports, rewritten as skysift models, so that every back end runs them unchanged.

An export is cut at the last convolutions of its head. All that follows them goes: the decoding for one size, and any
top-k or NMS. In its place come a few nodes that give skysift's box code, and uint8 pixels go in at the front.
"""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import ModelProto

from skysift.core.manifest import METADATA_KEY, Manifest
from skysift.errors import ModelError
from skysift.zoo import onnx_model
from skysift.zoo.ultralytics import ends, heads, trunk
from skysift.zoo.ultralytics.export import Export, Unsupported

_DAMAGE = (ValueError, TypeError, LookupError, RuntimeError, onnx.checker.ValidationError)
"""What a graph that is not well formed raises, here or in `onnx`."""


def load(path: Path) -> tuple[ModelProto, Manifest]:
    """Any ONNX file that skysift can run, as a model that takes uint8 (B, H, W, 3) and gives the manifest's heads.

    Raises:
        ModelError: The file is damaged, or is neither a skysift model nor an export that skysift can run.
    """
    model, metadata = onnx_model.read(path)
    if METADATA_KEY in metadata:
        return model, Manifest.from_json(metadata[METADATA_KEY], path)
    if not {"task", "names"} <= metadata.keys():
        raise ModelError(f"{path} is neither a skysift model nor an Ultralytics export: it has no metadata of either")
    try:
        return _adapt(model, Export.parse(metadata))
    except Unsupported as error:
        raise ModelError(f"cannot run the Ultralytics export {path}: {error}") from error
    except _DAMAGE as error:
        raise ModelError(f"the Ultralytics export {path} is damaged: {error!r}") from error


def _adapt(model: ModelProto, export: Export) -> tuple[ModelProto, Manifest]:
    model = trunk.plain(model)
    levels = heads.find_levels(model.graph, export)
    trunk.cut(model.graph, [name for level in levels for name in level.tensors])
    trunk.free_size(model.graph)
    manifest = export.manifest(tuple(level.stride for level in levels))
    ends.attach(model.graph, levels, manifest)
    trunk.cut(model.graph, onnx_model.output_names(manifest))
    onnx_model.set_manifest(model, manifest)
    onnx.checker.check_model(model)
    return model, manifest
