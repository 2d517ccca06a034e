"""A network and its manifest in a safetensors file."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from skysift.core.files import write_atomically
from skysift.core.manifest import METADATA_KEY, Manifest
from skysift.errors import ModelError
from skysift.models.config import NetworkConfig
from skysift.models.network import Network
from skysift.zoo import catalog


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    write_atomically(path, save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} is damaged or is not a safetensors checkpoint") from error


def describe(network: Network, manifest: Manifest) -> dict[str, str]:
    """The metadata from which `build` makes the same network again."""
    return {METADATA_KEY: manifest.to_json(), "network": json.dumps(asdict(network.config))}


def build(metadata: dict[str, str], source: Path) -> tuple[Network, Manifest]:
    manifest = Manifest.from_json(metadata.get(METADATA_KEY), source)
    try:
        return Network(msgspec.json.decode(metadata["network"], type=NetworkConfig), len(manifest.classes)), manifest
    except (KeyError, msgspec.DecodeError) as error:
        raise ModelError(f"{source} has a damaged network description: {error}") from error


def save_weights(path: Path, network: Network, manifest: Manifest) -> None:
    """Filters are stored in float16, which halves the file; norms' statistics need float32's range."""
    tensors = {name: tensor.half() if tensor.dim() == 4 else tensor for name, tensor in network.state_dict().items()}
    write_tensors(path, tensors, describe(network, manifest))


def load_weights(model: Path) -> tuple[Network, Manifest]:
    """From a run folder or a checkpoint file: a float32 network on the CPU, in evaluation mode."""
    path = catalog.file_of(model, catalog.WEIGHTS_FILE)
    tensors, metadata = read_tensors(path)
    network, manifest = build(metadata, path)
    if not all(torch.isfinite(tensor).all() for tensor in tensors.values()):
        raise ModelError(f"{path} holds weights that are not finite")
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(f"{path} holds weights that do not fit its network") from error
    return network.eval(), manifest
