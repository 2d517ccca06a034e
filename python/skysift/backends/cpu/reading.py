"""Reading an ONNX file into OpenVINO."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skysift.core.manifest import METADATA_KEY, Manifest
from skysift.core.telemetry import import_openvino
from skysift.errors import ModelError
from skysift.zoo import catalog

ov = import_openvino()
# OpenVINO's bindings look NumPy up on first use, and drop the GIL inside a C++ lock to do so. Two threads
# that meet there deadlock, so the first use is here.
ov.Tensor(np.zeros(1, ov.Type.u8.to_dtype()), shared_memory=True).data.sum()


class Network(NamedTuple):
    model: Any
    """OpenVINO's, not yet compiled."""
    manifest: Manifest
    source: bytes
    """The ONNX that it was made from."""

    @property
    def has_self_attention(self) -> bool:
        """If so, its work grows with the square of a window's area."""
        products = (node for node in self.model.get_ops() if node.get_type_name() == "MatMul")
        return any(all(side.get_partial_shape().is_dynamic for side in node.inputs()) for node in products)


def read_network(path: Path) -> Network:
    """Raises `ModelError` if the file is missing or damaged, or is no model that skysift can run."""
    # A run folder's INT8 file is ready as it is, which spares the usual start the import of `onnx`.
    try:
        source = path.read_bytes() if path.name == catalog.INT8_FILE else _in_plain_operators(path)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    # By name: `Core.read_model` would try every other framework's reader on a damaged file.
    reader = ov.frontend.FrontEndManager().load_by_framework("onnx")
    try:
        model = reader.convert(reader.load(io.BytesIO(source)))
    except Exception as error:  # OpenVINO's front-end errors share no narrower base
        raise ModelError(f"{path} is damaged or is not an ONNX model") from error
    key = ["framework", METADATA_KEY]
    manifest = Manifest.from_json(model.get_rt_info(key).astype(str) if model.has_rt_info(key) else None, path)
    return Network(model, manifest, source)


def _in_plain_operators(path: Path) -> bytes:
    """OpenVINO does not read local functions."""
    from skysift.zoo import onnx_model, ultralytics

    return onnx_model.inlined(ultralytics.load(path)[0]).SerializeToString()
