"""skysift train"""

from __future__ import annotations

import ast
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from skysift.cli import options
from skysift.cli.console import needing_extra, progress_bar, say
from skysift.cli.data import ClassMap, LabelledZones, announce
from skysift.errors import OptionError
from skysift.pipeline.request import class_scores
from skysift.zoo import catalog

if TYPE_CHECKING:
    from skysift.core.manifest import Manifest
    from skysift.evaluation import Evaluation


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
    keep_classes: Annotated[
        bool, Option("--keep-classes", help="Keep the classes of --from that DATA does not label.")
    ] = False,
    class_map: ClassMap = None,
    zones: LabelledZones = None,
    bands: options.Bands = None,
    minutes: Annotated[float | None, Option(metavar="N", help="Time to learn for: 60 if no limit is given.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Steps to learn for. Such a run is repeatable.")] = None,
    seed: Annotated[int, Option(metavar="N")] = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from RUN's last checkpoint.")] = False,
    device: Annotated[int | None, Option(metavar="N", help="Which GPU to use, where there are any.")] = None,
    threads: options.Threads = None,
) -> None:
    """Train a detector on whole labelled scenes, and leave it ready to detect with."""
    from skysift.datasets import check_class_map, class_key, load_dataset, parse_class_map

    if keep_classes and parent is None:
        raise OptionError("--keep-classes keeps the classes of another model: give --from too")
    mapping, band_numbers = parse_class_map(class_map or []), options.band_numbers(bands)
    datasets = [load_dataset(path, "train", zones=zones) for path in data]
    validation = None if val is None else load_dataset(val, "val", zones=zones)
    check_class_map(mapping, [name for dataset in datasets for name in dataset.classes])
    datasets = [dataset.renamed(mapping).with_bands(band_numbers) for dataset in datasets]
    validation = validation and validation.renamed(mapping).with_bands(band_numbers)
    with needing_extra("train"):
        from skysift.export.checked import Exporter, Int8Rejected
        from skysift.models.checkpoint import load_weights
        from skysift.training.curves import CURVES_FILE, draw_curves
        from skysift.training.loop import Job, Training
        from skysift.training.presets import find_preset
        from skysift.training.process import tune_process
        from skysift.training.processes import ProcessGroup

    start = None if parent is None else catalog.locate(parent)
    chosen = find_preset(preset).but(**{"width": width, **dict(map(_setting, settings or []))})
    if start is not None and chosen.network != find_preset(preset).network:
        raise OptionError("--from keeps that model's shape, which --width and --set cannot change")
    job = Job(
        datasets, chosen, run, validation, start, minutes, steps, seed, resume, hold_out=True, keep_classes=keep_classes
    )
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
    if start is not None and not resume:
        kept = {*map(class_key, training.manifest.classes)}
        if dropped := [name for name in load_weights(start)[1].classes if class_key(name) not in kept]:
            say(f"the new model will not find {', '.join(dropped)}: add --keep-classes to keep them")
    if training.validation is None:
        say("too few objects to hold any out, so accuracy and default scores are not measured: see --val")
    elif validation is None:
        counted = int((~training.validation.objects.difficult).sum())
        say(f"holding out {counted} objects, from {len(training.validation.scenes)} scenes, to measure on")
    if validation is None and len(data) == 1 and datasets[0].split:
        say(f"to measure on the set's own validation split, if it has one, add --val {data[0]}")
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
    if training.evaluation is not None:
        _report_classes(training.evaluation, training.manifest)
    say("exporting")
    exporter = Exporter(run, threads)
    exporter.write_float(run / catalog.FLOAT_FILE)
    try:
        say(str(exporter.write_int8(run / catalog.INT8_FILE, training.datasets, training.validation)))
    except Int8Rejected as rejection:
        say(f"{rejection}; detection will use the slower float model")
    say(f"done: skysift detect IMAGE --model {run}")


def _report_classes(evaluation: Evaluation, manifest: Manifest) -> None:
    from skysift.datasets import class_key

    scores = dict(zip(map(class_key, manifest.classes), class_scores(manifest).tolist(), strict=True))
    for name, curve in evaluation.curves.items():
        score = scores.get(class_key(name), manifest.score)
        figures = ", ".join(f"{figure} {value:.2f}" for figure, value in curve.at(score).items())
        say(f"{name}: AP50 {evaluation.ap50[name]:.2f} on {curve.objects} objects; at a score of {score:g}, {figures}")


def _setting(text: str) -> tuple[str, object]:
    """A value is a number, a word, true, false, or several of those with commas and brackets."""
    name, equals, value = (part.strip() for part in text.partition("="))
    literals = {"true": "True", "false": "False"}
    quoted = re.sub(r"(?<![\w.'\"-])[^\W\d][\w-]*", lambda word: literals.get(word[0].lower(), repr(word[0])), value)
    try:
        return name.replace("-", "_"), ast.literal_eval(quoted or "()" * bool(equals))
    except (SyntaxError, ValueError, TypeError):
        raise OptionError(f"--set takes NAME=VALUE, such as box_loss=giou or scales=0.5,2, not {text!r}") from None
