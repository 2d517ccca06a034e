"""skysift build"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skysift.cli import options
from skysift.cli.console import say
from skysift.zoo import catalog


def build(
    model: Annotated[str, Argument(help="A shipped model's name, a run folder or an ONNX file.")],
    folder: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where NAME.engine goes.")] = Path("engines"),
    gpu: Annotated[str | None, Option(help="A recipe's name or TOML file. Default: the card in the machine.")] = None,
    precision: Annotated[str | None, Option(metavar="P", help="fp16, int8 or fp32. Default: fp16.")] = None,
    device: options.Device = 0,
) -> None:
    """Build a TensorRT engine."""
    from skysift.backends.tensorrt.engines import build_for
    from skysift.backends.tensorrt.library import RTX
    from skysift.backends.tensorrt.recipe import load_recipe
    from skysift.backends.tensorrt.stored import SUFFIX

    source = catalog.locate(model)
    engine, has_run = build_for(source, None if gpu is None else load_recipe(gpu), precision, device)
    path = folder / ((source.resolve().name if source.is_dir() else source.stem) + SUFFIX)
    engine.save(path)
    kind = f"{engine.manifest.precision} for {engine.recipe.architecture}, by {engine.library} {engine.version}"
    check = "it matches the CPU on this GPU" if has_run else "it will be compared with the CPU when a GPU loads it"
    if (engine.library, engine.manifest.precision, engine.recipe.architecture) == (RTX, "int8", "sm_75"):
        check += ". NVIDIA lists no INT8 for TensorRT-RTX on Turing cards: prefer fp16 there, or standard TensorRT"
    say(f"wrote {path}: {kind}, {'with' if engine.plugins else 'without'} plugins; {check}")
