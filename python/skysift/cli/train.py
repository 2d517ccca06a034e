"""skysift train"""

from __future__ import annotations

import ast
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skysift.cli import options
from skysift.cli.console import needing_extra, progress_bar, say
from skysift.cli.data import announce
from skysift.errors import OptionError
from skysift.zoo import catalog


def train(
    data: Annotated[list[Path], Argument(help="Labelled sets to learn from.")],
    run: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The folder to leave the model in.")],
    preset: Annotated[str, Option(metavar="P", help="The network and its recipe.")] = "fast",
    width: Annotated[float, Option(metavar="F", help="Scale the preset's channels by this.")] = 1.0,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change one of the preset's settings.")
    ] = None,
    val: Annotated[Path | None, Option(metavar="DATA", help="Keep the weights that score best on this set.")] = None,
    parent: Annotated[str | None, Option("--from", metavar="M", help="Start from this model's weights.")] = None,
    minutes: Annotated[float | None, Option(metavar="N", help="Time to learn for: 60 if no limit is given.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Steps to learn for. Such a run is repeatable.")] = None,
    seed: Annotated[int, Option(metavar="N")] = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from RUN's last checkpoint.")] = False,
    device: Annotated[int | None, Option(metavar="N", help="Which GPU to use, where there are any.")] = None,
    threads: options.Threads = None,
) -> None:
    """Train a detector on whole labelled scenes, and leave it ready to detect with."""
    from skysift.datasets import load_dataset

    datasets = [load_dataset(path, "train") for path in data]
    validation = None if val is None else load_dataset(val, "val")
    with needing_extra("train"):
        from skysift.export.checked import Exporter, Int8Rejected
        from skysift.training.curves import CURVES_FILE, draw_curves
        from skysift.training.loop import Job, Training
        from skysift.training.presets import find_preset
        from skysift.training.process import tune_process
        from skysift.training.processes import ProcessGroup

    start = None if parent is None else catalog.locate(parent)
    chosen = find_preset(preset).but(**{"width": width, **dict(map(_setting, settings or []))})
    if start is not None and chosen.network != find_preset(preset).network:
        raise OptionError("--from keeps that model's shape, which --width and --set cannot change")
    job = Job(datasets, chosen, run, validation, start, minutes, steps, seed, resume)
    tune_process(threads)
    group = ProcessGroup(device)
    training = Training(job, group)
    if not group.is_leader:
        training.run()
        return group.close()

    scenes = sum(len(dataset.scenes) for dataset in datasets)
    say(f"training {len(training.manifest.classes)} classes on {scenes} scenes, on {group.device}")
    for dataset in filter(None, (*datasets, validation)):
        announce(dataset)
    history, reported = training.progress.history, len(training.progress.history)
    with progress_bar("training") as show:

        def report(training: Training) -> None:
            nonlocal reported
            show(training.fraction)
            for row in history[reported:]:
                say(f"{training.fraction:4.0%}  " + "  ".join(f"{name} {value:.5g}" for name, value in row.items()))
            reported = len(history)

        training.run(report)
    group.close()

    draw_curves(history, run / CURVES_FILE)
    say("exporting")
    exporter = Exporter(run, threads)
    exporter.write_float(run / catalog.FLOAT_FILE)
    try:
        say(str(exporter.write_int8(run / catalog.INT8_FILE, datasets, validation)))
    except Int8Rejected as rejection:
        say(f"{rejection}; detection will use the slower float model")
    say(f"done: skysift detect IMAGE --model {run}")


def _setting(text: str) -> tuple[str, object]:
    """A value is a number, a word, true, false, or several of those with commas and brackets."""
    name, equals, value = (part.strip() for part in text.partition("="))
    literals = {"true": "True", "false": "False"}
    quoted = re.sub(r"(?<![\w.'\"-])[^\W\d][\w-]*", lambda word: literals.get(word[0].lower(), repr(word[0])), value)
    try:
        return name.replace("-", "_"), ast.literal_eval(quoted or "()" * bool(equals))
    except (SyntaxError, ValueError, TypeError):
        raise OptionError(f"--set takes NAME=VALUE, such as box_loss=giou or scales=0.5,2, not {text!r}") from None
