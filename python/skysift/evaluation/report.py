"""An evaluation as a folder of figures and pictures. Importing this needs matplotlib."""

from __future__ import annotations

import json
import math
from pathlib import Path

import numpy as np

from skysift.datasets.drawing import draw
from skysift.evaluation.confusion import missed_objects
from skysift.evaluation.matching import FALSE
from skysift.evaluation.metrics import Evaluation
from skysift.reporting.charts import chart

WORST_IMAGES = 10
MAX_WRITTEN_CLASSES = 30
"""A larger confusion matrix has colours but no numbers."""
COLOURS = {"missed": (255, 230, 0), "difficult": (40, 130, 255), "false": (255, 90, 200), "correct": (0, 230, 70)}
"""Yellow, blue, pink and green, as RGB."""


def write_report(evaluation: Evaluation, folder: Path) -> None:
    """Writes the figures, two charts and the worst images into an empty folder."""
    worst = _worst_scenes(evaluation)
    figures = evaluation.summary() | {
        "confusion": {"classes": evaluation.dataset.classes, "counts": evaluation.confusion_matrix.tolist()},
        "worst": [{"image": evaluation.dataset.scene_names[index], **errors} for index, errors in worst.items()],
    }
    (folder / "metrics.json").write_text(json.dumps(figures, indent=2) + "\n")
    _plot_confusion(evaluation, folder / "confusion.png")
    _plot_curves(evaluation, folder / "pr-curves.png")
    for rank, index in enumerate(worst, 1):
        if evaluation.dataset.scenes[index].image.is_file():  # result files can be scored without the images
            name = evaluation.dataset.scene_names[index]
            _draw_scene(evaluation, index, folder / "worst" / f"{rank:02}-{name}.jpg")


def _worst_scenes(evaluation: Evaluation) -> dict[int, dict[str, int]]:
    """The scenes with the most missed objects and false detections together, worst first."""
    matches, objects, count = evaluation.matches_at_score, evaluation.objects, len(evaluation.dataset.scenes)
    missed = np.bincount(objects.scene_ids[missed_objects(matches, objects)], minlength=count).tolist()
    false = np.bincount(evaluation.results.scene_ids[matches == FALSE], minlength=count).tolist()
    worst = sorted(range(count), key=lambda index: -missed[index] - false[index])[:WORST_IMAGES]
    return {index: {"missed": missed[index], "false": false[index]} for index in worst if missed[index] + false[index]}


def _draw_scene(evaluation: Evaluation, index: int, path: Path) -> None:
    matches, objects, results = evaluation.matches_at_score, evaluation.objects, evaluation.results
    labelled, found = objects.scene_ids == index, results.scene_ids == index
    groups = (
        objects.corners[labelled & missed_objects(matches, objects)],
        objects.corners[labelled & objects.difficult],
        results.corners[found & (matches == FALSE)],
        results.corners[found & (matches >= 0)],
    )
    kinds = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    draw(evaluation.dataset.scenes[index], np.concatenate(groups), kinds, COLOURS, path)


def _plot_confusion(evaluation: Evaluation, path: Path) -> None:
    counts, classes = evaluation.confusion_matrix, evaluation.dataset.classes
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    side = min(4 + 0.4 * len(counts), 30)
    with chart(path, side + 1, side) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the row", shrink=0.8)
        axes.set_xticks(range(len(counts)), [*classes, "(missed)"], rotation=45, ha="right")
        axes.set_yticks(range(len(counts)), [*classes, "(no object)"])
        axes.set(xlabel="detected as", ylabel="labelled as", title="From each class's threshold up")
        for row, column in np.argwhere(counts) if len(classes) <= MAX_WRITTEN_CLASSES else ():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8)


def _plot_curves(evaluation: Evaluation, path: Path) -> None:
    columns = math.ceil(math.sqrt(len(evaluation.curves)))
    rows = math.ceil(len(evaluation.curves) / columns)
    with chart(path, 1 + 2.6 * columns, 1 + 2.4 * rows) as figure:
        figure.supxlabel("recall (the dot is at the class's threshold)")
        figure.supylabel("precision")
        for number, (name, curve) in enumerate(evaluation.curves.items(), 1):
            axes, chosen = figure.add_subplot(rows, columns, number), evaluation.at_score[name]
            axes.plot(curve.recall, curve.precision)
            axes.plot(chosen["recall"], chosen["precision"], "o", clip_on=False)
            axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
            axes.set_title(f"{name}: AP {evaluation.ap50[name]:.3f}", size=10)
