"""Where models are: the shipped ones, and the files of a run folder."""

from __future__ import annotations

import os
from pathlib import Path

from skysift.errors import ModelError

DEFAULT_MODEL = "aerial"
SHIPPED = Path(__file__).parent / "weights"
"""Holds one run folder for each shipped model."""

WEIGHTS_FILE = "weights.safetensors"
FLOAT_FILE = "model.onnx"
INT8_FILE = "model.int8.onnx"
PICKLE_SUFFIXES = (".pt", ".pth")
_KINDS = {".safetensors": "a skysift checkpoint", ".onnx": "an ONNX model", ".engine": "a TensorRT engine"}


def shipped_models() -> list[str]:
    """Their names, sorted."""
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{WEIGHTS_FILE}"))


def locate(model: str | os.PathLike[str] | None) -> Path:
    """The folder or file that `model` names. A shipped name wins over a folder of that name: write ./NAME for that.

    Raises:
        ModelError: There is no such model, or it is a PyTorch pickle, which could run any code if it were loaded.
    """
    model = DEFAULT_MODEL if model is None else model
    if isinstance(model, str) and model in shipped_models():
        return SHIPPED / model
    if not os.fspath(model) or not Path(model).exists():
        shipped = ", ".join(shipped_models())
        raise ModelError(f"model {os.fspath(model)!r} is neither a file, a run folder nor a shipped model ({shipped})")
    if Path(model).suffix in PICKLE_SUFFIXES and Path(model).is_file():
        raise ModelError(
            f"{os.fspath(model)} is a PyTorch checkpoint, which skysift does not load. To detect with an Ultralytics "
            f"model, export it first: yolo export model={os.fspath(model)} format=onnx"
        )
    return Path(model)


def file_of(model: Path, name: str) -> Path:
    """The file `name` of a run folder, or `model` itself if that is a file.

    Raises:
        ModelError: The folder lacks that file, or `model` is a file of another kind.
    """
    if not model.is_dir():
        given, needed = _KINDS.get(model.suffix), _KINDS[Path(name).suffix]
        if given and given != needed:
            raise ModelError(f"{model} is {given}, and this needs {needed}: name its run folder, if it has one")
        return model
    if (model / name).is_file():
        return model / name
    if (model / WEIGHTS_FILE).is_file():
        option = " --int8 DATA" if name == INT8_FILE else ""
        raise ModelError(f"{model} has no {name}: write it with `skysift export {model} -o {model / name}{option}`")
    raise ModelError(f"{model} is not a run folder: it has no {name}")
