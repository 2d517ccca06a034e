"""An evaluation's summary, for people."""

from __future__ import annotations

from typing import Any

from skysift.reporting.tables import format_cell, format_table

_COLUMNS = {
    **{"objects": "objects", "ap50": "AP50", "ap50_all_points": "all-point", "ap75": "AP75", "ap50_95": "AP50:95"},
    **{"precision": "precision", "recall": "recall", "f1": "F1", "miss_rate": "miss", "amc": "AMC"},
}


def format_summary(summary: dict[str, Any]) -> str:
    rows = [[name, *(figures[key] for key in _COLUMNS)] for name, figures in summary["classes"].items()]
    overall = ["all", *(summary[f"m{key}" if key.startswith("ap") else key] for key in _COLUMNS)]
    best = summary["best"]
    top1, top5 = (format_cell(summary[key], 3) for key in ("top1_error", "top5_error"))
    lines = [
        format_table([["class", *_COLUMNS.values()], *rows, overall], 3),
        "",
        f"Task {summary['task']} mAP50 {summary['map50']:.4f}, deviation over classes {summary['ap50_std']:.3f}",
        f"precision, recall, F1, miss and AMC are for scores from {summary['score']:g} up",
        "best F1 {f1:.3f} from {score:.3f} up: precision {precision:.3f}, recall {recall:.3f}".format(**best),
        f"class error on matched boxes: top-1 {top1}, top-5 {top5}",
    ]
    return "\n".join(lines)
