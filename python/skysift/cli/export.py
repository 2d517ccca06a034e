"""skysift export"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skysift.cli import options
from skysift.cli.console import needing_extra, say
from skysift.cli.data import announce
from skysift.errors import OptionError
from skysift.zoo import catalog


def export(
    run: Annotated[str, Argument(help="A run folder, a checkpoint, a shipped model or an ONNX file.")],
    output: Annotated[Path, Option("--output", "-o", metavar="model.onnx")],
    int8: Annotated[Path | None, Option(metavar="DATA", help="Quantise, calibrating on this training set.")] = None,
    val: Annotated[Path | None, Option(metavar="DATA", help="Measure INT8's loss here, not on the --int8 set.")] = None,
    max_loss: Annotated[float, Option(metavar="POINTS", min=0, help="The mAP50 that INT8 may lose, of 100.")] = 1.0,
    bands: options.Bands = None,
    threads: options.Threads = None,
) -> None:
    """Write a model as ONNX, after checking it against PyTorch."""
    from skysift.datasets import load_dataset, require_disjoint

    if output.suffix.lower() != ".onnx":
        raise OptionError(f"the output's name must end in .onnx, and {output} does not")
    if val is not None and int8 is None:
        raise OptionError("--val is for checking an INT8 model: give --int8 too")
    model, band_numbers = catalog.locate(run), options.band_numbers(bands)
    if model.suffix.lower() == ".onnx" and (int8 is None or output.resolve() == model.resolve()):
        raise OptionError(f"{model} is ONNX already: to quantise it, give --int8 DATA and another name for the output")
    calibration = None if int8 is None else load_dataset(int8, "train").with_bands(band_numbers)
    check = None if val is None else load_dataset(val, "val").with_bands(band_numbers)
    if calibration is not None and check is not None:
        require_disjoint([calibration], check)
    with needing_extra("train"):
        from skysift.export.checked import Exporter

    for dataset in filter(None, (calibration, check)):
        announce(dataset)
    exporter = Exporter(model, threads)
    if calibration is None:
        say(f"wrote {output}: its outputs are within {exporter.write_float(output):.2%} of PyTorch's")
    else:
        say(f"wrote {output}: {exporter.write_int8(output, [calibration], check, max_loss)}")
