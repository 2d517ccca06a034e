"""An evaluation's figures as plain data, and as a table for people."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from skysift.evaluation.curves import Curve
from skysift.evaluation.matching import COCO_THRESHOLDS
from skysift.reporting.tables import format_cell, format_table

if TYPE_CHECKING:
    from skysift.evaluation.metrics import Evaluation

_COLUMNS = {
    **{"objects": "objects", "ap50": "AP50", "ap50_all_points": "all-point", "ap75": "AP75", "ap50_95": "AP50:95"},
    **{"score": "score", "precision": "precision", "recall": "recall", "f1": "F1", "miss_rate": "miss", "amc": "AMC"},
}
_UPRIGHT = (
    "the labels are upright, so each is compared with the upright box around what a detection holds; "
    "--task 1 compares the boxes as they are"
)


def summarise(evaluation: Evaluation) -> dict[str, Any]:
    """The figures over all classes, and those of each under `classes`."""
    classes = {name: _class_summary(evaluation, name) for name in evaluation.counts}

    def mean(key: str) -> float | None:
        values = [figures[key] for figures in classes.values() if figures[key] is not None]
        return float(np.mean(values)) if values else None

    scores, objects = evaluation.results.scores, sum(evaluation.counts.values())
    pooled = Curve(scores, evaluation.matches_at_score, objects).at(0)
    ranks, thresholds = evaluation.class_ranks, set(evaluation.scores.values())
    return {
        "map50": evaluation.map50,
        "ap50": evaluation.ap50,
        "ap50_std": float(np.std(list(evaluation.ap50.values()))),
        **{f"m{key}": mean(key) for key in ("ap50_all_points", "ap50_95", "ap75")},
        **_at_thresholds(Curve(scores, evaluation.matches, objects), pooled),
        "mean_f1": evaluation.mean_f1,
        "amc": mean("amc"),
        **{f"top{k}_error": float(np.mean(ranks > k)) if len(ranks) else None for k in (1, 5)},
        "task": evaluation.rules.task or 1,
        "iou": evaluation.rules.iou,
        "upright_labels": evaluation.upright_labels,
        "score": thresholds.pop() if len(thresholds) == 1 else None,
        "images": len(evaluation.dataset.scenes),
        "classes": classes,
    }


def _class_summary(evaluation: Evaluation, name: str) -> dict[str, Any]:
    return {
        "ap50": evaluation.ap50[name],
        "ap50_all_points": evaluation.curves[name].all_point_ap(),
        "ap50_95": float(evaluation.coco_ap[name].mean()),
        "ap75": float(evaluation.coco_ap[name][COCO_THRESHOLDS.tolist().index(0.75)]),
        "score": evaluation.scores.get(name),
        **_at_thresholds(evaluation.curves[name], evaluation.at_score[name]),
        "amc": evaluation.amc[name],
    }


def _at_thresholds(curve: Curve, chosen: dict[str, float]) -> dict[str, Any]:
    best = curve.best_score()
    return {
        "objects": curve.objects,
        **chosen,
        "miss_rate": 1 - chosen["recall"],
        "best": {"score": best, **curve.at(best)},
    }


def format_summary(summary: dict[str, Any]) -> str:
    """A table of what `summarise` gives, and a few lines under it."""
    overall = {key: summary[f"m{key}" if key.startswith("ap") else key] for key in [*_COLUMNS, "best"]}
    rows = [
        [name, *(figures[key] for key in _COLUMNS), figures["best"]["f1"], figures["best"]["score"]]
        for name, figures in [*summary["classes"].items(), ("all", overall)]
    ]
    top1, top5 = (format_cell(summary[key], 3) for key in ("top1_error", "top5_error"))
    ap = f"AP{100 * summary['iou']:g}"
    lines = [
        format_table([["class", *(_COLUMNS | {"ap50": ap}).values(), "best F1", "at"], *rows], 3),
        "",
        f"Task {summary['task']} m{ap} {summary['map50']:.4f}, deviation over classes {summary['ap50_std']:.3f}",
        *([_UPRIGHT] if summary["upright_labels"] else []),
        f"precision, recall, F1, miss and AMC are from each class's score up; mean F1 {summary['mean_f1']:.3f}",
        f"class error on matched boxes: top-1 {top1}, top-5 {top5}",
    ]
    return "\n".join(lines)
