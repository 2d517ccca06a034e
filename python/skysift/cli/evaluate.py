"""skysift eval"""

from __future__ import annotations

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from skysift.cli import options
from skysift.cli.console import needing_extra, progress_bar, say
from skysift.cli.data import announce
from skysift.detector import Detector
from skysift.errors import OptionError

if TYPE_CHECKING:
    from skysift.datasets import Dataset


def evaluate(
    data: Annotated[str, Argument(metavar="DATA", help="A labelled set, or DATA:SPLIT. By default, its val split.")],
    model: options.Model = None,
    results: Annotated[Path | None, Option(metavar="DIR", help="Score these DOTA result files, not a model.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    report: Annotated[Path | None, Option(metavar="DIR", help="Write charts and the worst images here.")] = None,
    save_results: Annotated[Path | None, Option(metavar="DIR", help="Write DOTA submission files here.")] = None,
    task: Annotated[int, Option(metavar="N", help="1 scores oriented boxes, and 2 the upright boxes around them.")] = 1,
    score: Annotated[float | None, Option(metavar="S", help="The threshold for precision, recall and F1.")] = None,
    classes: Annotated[str | None, Option(metavar="A,B", help="Score only these classes.")] = None,
    count_difficult: Annotated[bool, Option("--count-difficult", help="Score difficult objects too.")] = False,
    backend: options.Backend = "auto",
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    zoom: options.Zoom = 1,
    nms: options.Nms = None,
    precision: options.Precision = None,
    device: options.Device = 0,
    threads: options.Threads = None,
) -> None:
    """Score a model, or result files, against whole labelled scenes."""
    from skysift import evaluation
    from skysift.core.folders import new_folder
    from skysift.evaluation.table import format_summary

    if model is not None and results is not None:
        raise OptionError("give --model or --results, not both")
    if report:
        with needing_extra("train"):
            from skysift.evaluation.report import write_report
    dataset = _load(data, need_images=results is None, labels_optional=bool(save_results and not (report or as_json)))
    choices: dict[str, Any] = {"task": task, "count_difficult": count_difficult} | (
        {} if score is None else {"score": score}
    )
    choices["classes"] = None if classes is None else [name.strip() for name in classes.split(",")]
    with ExitStack() as stack:  # the folders are checked before the long part, and filled only if all goes well
        saved, reported = (path and stack.enter_context(new_folder(path)) for path in (save_results, report))
        if results:
            rules, found = evaluation.Rules(**choices), evaluation.read_submission(results, dataset, task)
        else:
            detector = stack.enter_context(
                Detector(model, backend, precision=precision, threads=threads, device=device)
            )
            choices.setdefault("score", detector.manifest.score)
            rules = evaluation.Rules(**choices)
            if not saved:
                evaluation.scored_part(dataset, detector.class_names, rules)
            with progress_bar("detecting") as show:
                found = evaluation.detect_all(detector, dataset, show, tile=tile, overlap=overlap, zoom=zoom, nms=nms)
            say(f"used the {detector.description}")
        if saved:
            evaluation.write_submission(found, dataset, saved)
            if not dataset.classes:
                return say(f"{dataset} has no labels, so the results are saved but not scored")
        scored = evaluation.Evaluation(found, dataset, rules)
        if reported:
            write_report(scored, reported)
    announce(dataset)
    if scored.unknown_classes:
        say(f"labelled but not among the detected classes, so scored 0: {', '.join(scored.unknown_classes)}")
    print(json.dumps(scored.summary()) if as_json else format_summary(scored.summary()))


def _load(data: str, need_images: bool, labels_optional: bool) -> Dataset:
    """A submission is for test images, which have no labels."""
    from skysift.datasets.load import NotLabelledError, load_dataset, load_unlabelled

    try:
        return load_dataset(data, "val", need_images=need_images)
    except NotLabelledError:
        if not labels_optional:
            raise
        return load_unlabelled(Path(data))
