"""A run's loss and mAP against its steps, as a picture."""

from __future__ import annotations

from pathlib import Path

from skysift.reporting.charts import chart

CURVES_FILE = "curves.png"


def draw_curves(history: list[dict[str, float]], path: Path) -> None:
    validated = [row for row in history if "map50" in row]
    with chart(path, 10 if validated else 5.5, 4) as figure:
        loss = figure.add_subplot(1, 2 if validated else 1, 1, xlabel="step", ylabel="loss", yscale="log")
        for term in (name for name in history[0] if name not in ("step", "seconds", "map50")):
            loss.plot([row["step"] for row in history], [row[term] for row in history], ".-", label=term)
        loss.legend()
        if validated:
            accuracy = figure.add_subplot(1, 2, 2, xlabel="step", ylabel="validation mAP50", ylim=(0, 1))
            accuracy.plot([row["step"] for row in validated], [row["map50"] for row in validated], ".-")
