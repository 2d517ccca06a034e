"""skysift eval"""

from __future__ import annotations

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from skysift.cli.console import needing_extra, progress_bar, say
from skysift.cli.data import ClassMap, LabelledZones, announce
from skysift.cli.options import DetectorSetup, shared_options, split_names
from skysift.errors import OptionError
from skysift.pipeline.options import Options

if TYPE_CHECKING:
    from skysift.datasets import Dataset


@shared_options
def evaluate(
    data: Annotated[str, Argument(metavar="DATA", help="A labelled set, or DATA:SPLIT. By default, its val split.")],
    results: Annotated[Path | None, Option(metavar="DIR", help="Score these DOTA result files, not a model.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    report: Annotated[Path | None, Option(metavar="DIR", help="Write charts and the worst images here.")] = None,
    save_results: Annotated[Path | None, Option(metavar="DIR", help="Write DOTA submission files here.")] = None,
    task: Annotated[
        int | None,
        Option(metavar="N", help="1 scores oriented boxes, 2 the upright ones around them. By default, as labelled."),
    ] = None,
    score: Annotated[float | None, Option(metavar="S", help="The threshold for precision, recall and F1.")] = None,
    iou: Annotated[float, Option(metavar="T", help="The overlap that a match must exceed.")] = 0.5,
    classes: Annotated[str | None, Option(metavar="A,B", help="Score only these classes.")] = None,
    class_map: ClassMap = None,
    zones: LabelledZones = None,
    count_difficult: Annotated[bool, Option("--count-difficult", help="Score difficult objects too.")] = False,
    *,
    setup: DetectorSetup,
    options: Options,
) -> None:
    """Score a model, or result files, against labelled images."""
    from skysift import evaluation
    from skysift.core.folders import new_folder
    from skysift.datasets import parse_class_map
    from skysift.evaluation.summary import format_summary

    if setup.model is not None and results is not None:
        raise OptionError("give --model or --results, not both")
    if report:
        with needing_extra("train"):
            from skysift.evaluation.report import write_report
    rules = evaluation.Rules(task, score, split_names(classes), count_difficult, parse_class_map(class_map or []), iou)
    labels_optional = bool(save_results and not (report or as_json))
    dataset = _load(data, zones, need_images=results is None, labels_optional=labels_optional).with_bands(options.bands)
    with ExitStack() as stack:  # the folders are checked before the long part, and filled only if all goes well
        saved = save_results and stack.enter_context(new_folder(save_results))
        reported = saved if report and report == save_results else report and stack.enter_context(new_folder(report))
        if results:
            found = evaluation.read_submission(results, dataset, task or 1)
        else:
            detector = stack.enter_context(setup.open())
            if dataset.classes or not saved:
                evaluation.scored_part(dataset, detector.class_names, rules)
            with progress_bar("detecting") as show:
                found = evaluation.detect_all(detector, dataset, show, options=options)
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
        names = ", ".join(scored.unknown_classes)
        say(f"labelled but not among the detected classes, so scored 0: {names} (see --map and --classes)")
    print(json.dumps(scored.summary()) if as_json else format_summary(scored.summary()))


def _load(data: str, zones: Path | None, need_images: bool, labels_optional: bool) -> Dataset:
    """A submission is for test images, which have no labels."""
    from skysift.datasets.load import NotLabelledError, load_dataset, load_unlabelled

    try:
        return load_dataset(data, "val", need_images=need_images, zones=zones)
    except NotLabelledError:
        if not labels_optional:
            raise
        return load_unlabelled(Path(data))
