"""Pictures of a labelled set. Importing this needs matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from skysift.core.boxes import Floats
from skysift.datasets import stats
from skysift.datasets.anchors import Anchors
from skysift.datasets.dataset import Dataset
from skysift.datasets.drawing import draw
from skysift.reporting.charts import chart
from skysift.reporting.colours import class_colour

BINS = 50
SAMPLES = 8


def write_stats_report(dataset: Dataset, folder: Path) -> None:
    """Writes charts of counts, sizes and positions, and a few images with their labels, into `folder`."""
    _class_counts(dataset, folder / "classes.png")
    centres, sizes = stats.relative_boxes(dataset)
    _heat_map(sizes, sizes.max(initial=0.01), ("width", "height"), folder / "sizes.png")
    _heat_map(centres, 1, ("x", "y"), folder / "positions.png", downward=True)
    legend = {name: class_colour(class_id) for class_id, name in enumerate(dataset.classes)}
    labelled = [pair for pair in zip(dataset.scenes, dataset.scene_names, strict=True) if len(pair[0].names)]
    for scene, name in labelled[:: max(1, len(labelled) // SAMPLES)][:SAMPLES]:
        class_ids = np.array([dataset.classes.index(label) for label in scene.names])
        draw(scene, scene.corners, class_ids, legend, folder / "labels" / f"{name}.jpg")


def write_anchors_report(dataset: Dataset, curve: Sequence[Anchors], chosen: Anchors, folder: Path) -> None:
    """Writes a chart of AvgIoU against k, and of the chosen anchors among the objects' sizes, into `folder`."""
    with chart(folder / "anchors.png", 10, 4.5) as figure:
        left, right = figure.subplots(1, 2)
        counts = range(1, len(curve) + 1)
        left.plot(counts, [anchors.average_iou for anchors in curve], marker="o")
        left.set(xlabel="k", ylabel="AvgIoU", xticks=counts)
        right.plot(*stats.sides(dataset.objects.corners).T, ".", markersize=2, alpha=0.4)
        right.plot(*chosen.sizes.T, "x", color="red")
        right.set(xlabel="short side (px)", ylabel="long side (px)", title=f"k = {len(chosen.sizes)}")


def _class_counts(dataset: Dataset, path: Path) -> None:
    counts = np.bincount(dataset.objects.class_ids, minlength=len(dataset.classes))
    with chart(path, 8, min(1.5 + 0.3 * len(counts), 60)) as figure:
        axes = figure.subplots()
        axes.bar_label(axes.barh(range(len(counts)), counts), padding=2)
        axes.set_yticks(range(len(counts)), dataset.classes)
        axes.set(xlabel="objects", xmargin=0.1)
        axes.invert_yaxis()


def _heat_map(points: Floats, limit: float, titles: tuple[str, str], path: Path, downward: bool = False) -> None:
    """How many of (N, 2) points, from 0 to `limit`, fall in each cell of a grid."""
    counts, edges, _ = np.histogram2d(points[:, 0], points[:, 1], bins=BINS, range=[(0, limit)] * 2)
    with chart(path, 6, 5) as figure:
        axes = figure.subplots()
        # On a log scale, since a few sizes hold most objects; empty cells stay white.
        cells = axes.pcolormesh(edges, edges, counts.T, norm="log", vmin=1, vmax=max(counts.max(), 10))
        figure.colorbar(cells, label="objects", format="%g")
        axes.set(xlabel=f"{titles[0]} / image width", ylabel=f"{titles[1]} / image height", aspect="equal")
        axes.yaxis.set_inverted(downward)
