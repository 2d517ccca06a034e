"""Frames a second against mAP. Importing this needs matplotlib, from the [train] extra."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from skysift.bench.table import label
from skysift.core.files import write_atomically
from skysift.reporting.charts import chart

SUFFIXES = (".png", ".svg", ".pdf")
_MARKERS = "osD^vP"


def write_plot(report: dict[str, Any], path: Path) -> None:
    title = "\n".join([report["data"]["name"], *dict.fromkeys(run["hardware"] for run in report["runs"])])
    plot_points([(label(run), run) for run in report["runs"]], title, path)


def plot_points(named_runs: list[tuple[str, dict[str, Any]]], title: str, path: Path) -> None:
    """Each run has `map50`, `fps` and `fps_range`."""
    with tempfile.TemporaryDirectory(prefix="skysift-") as folder:
        drawn = Path(folder, "plot" + path.suffix)
        with chart(drawn, 7, 4.5 + 0.22 * len(named_runs)) as figure:
            _draw(figure, named_runs, title)
        write_atomically(path, drawn.read_bytes())


def _draw(figure: Any, named_runs: list[tuple[str, dict[str, Any]]], title: str) -> None:
    """Each run is a point, with a bar from its slowest pass to its fastest."""
    axes, runs = figure.subplots(), [run for _, run in named_runs]
    points = []
    for index, run in enumerate(runs):
        fps, (least, most) = run["fps"], run["fps_range"]
        marker = _MARKERS[index % len(_MARKERS)]
        points.append(axes.errorbar(fps, run["map50"], xerr=[[fps - least], [most - fps]], fmt=marker, capsize=3))
    lowest = min(run["map50"] for run in runs)
    axes.set(xlabel="frames a second, file to boxes", ylabel="mAP50", ylim=(max(lowest - 0.1, 0) - 0.01, 1.01))
    axes.set_xlim(0, 1.08 * max(run["fps_range"][1] for run in runs))
    axes.set_title(title, fontsize=10)
    axes.grid(alpha=0.3)
    figure.legend(points, [name for name, _ in named_runs], loc="outside lower center", frameon=False, fontsize=9)
