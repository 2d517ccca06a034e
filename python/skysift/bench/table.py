"""A benchmark's report, for people."""

from __future__ import annotations

from typing import Any

from skysift.bench.stages import STAGES
from skysift.reporting.tables import format_cell, format_table

_HEADER = ["set-up", "mAP50", "F1", "FPS", "1st pass", "Mpx/s", "median", "p99", *STAGES]
_HEADER += ["peak MB", "cold s", "cold MB"]


def label(run: dict[str, Any]) -> str:
    return "{model} {backend} {precision} {tile} px".format(**run)


def format_report(report: dict[str, Any]) -> str:
    machine = report["machine"]
    return "\n".join(
        [
            format_table([_HEADER, *map(_row, report["runs"])], 1),
            "",
            "median, p99 and the stages are milliseconds for an image that comes alone",
            "data: {name}, {images} images, {megapixels:.1f} megapixels, data_id {id}".format(**report["data"]),
            *(f"hardware: {name}" for name in dict.fromkeys(run["hardware"] for run in report["runs"])),
            "versions: " + ", ".join(f"{name} {version}" for name, version in machine["versions"].items()),
        ]
    )


def _row(run: dict[str, Any]) -> list[object]:
    return [
        label(run),
        *(format_cell(run[key], 3) for key in ("map50", "f1")),
        *(format_cell(run[key], 1 if run[key] >= 10 else 3) for key in ("fps", "first_pass_fps")),
        run["megapixels_per_second"],
        *run["latency_ms"].values(),
        *run["stage_ms"].values(),
        format_cell(run["peak_mb"], 0),
        format_cell(run["cold_start_seconds"], 2),
        format_cell(run["cold_start_mb"], 0),
    ]
