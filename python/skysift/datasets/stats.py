"""What a labelled set holds: how many objects of each class, how large, and where."""

from __future__ import annotations

from typing import Any

import numpy as np

from skysift.core.boxes import Floats, from_corners
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset
from skysift.imagery.scene import image_size
from skysift.reporting.tables import format_table

_CHUNK = 50_000


def sides(corners: Floats) -> Floats:
    """(N, 2) short and long side of the rectangle around each quadrilateral."""
    chunks = np.split(corners, range(_CHUNK, len(corners), _CHUNK))  # from_corners needs 1 kB an object
    return np.sort(np.concatenate([from_corners(chunk)[:, 2:4] for chunk in chunks]), axis=1)


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Counts and median sides as plain data: those of the whole set, then each class's under `classes`."""
    objects, classes = dataset.objects, {}
    sizes = sides(objects.corners)
    for class_id, name in enumerate(dataset.classes):
        rows = np.flatnonzero(objects.class_ids == class_id)
        short, long = np.median(sizes[rows], axis=0).round(1).tolist() if len(rows) else (None, None)
        classes[name] = {
            "objects": len(rows),
            "difficult": int(objects.difficult[rows].sum()),
            "images": len(np.unique(objects.scene_ids[rows])),
            "median_short_side": short,
            "median_long_side": long,
        }
    known = [scene.gsd for scene in dataset.scenes if scene.gsd]
    return {
        "images": len(dataset.scenes),
        "empty_images": sum(not len(scene.names) for scene in dataset.scenes),
        "objects": len(sizes),
        "difficult": int(objects.difficult.sum()),
        "gsd": [min(known), max(known)] if known else None,
        "classes": classes,
    }


def relative_boxes(dataset: Dataset) -> tuple[Floats, Floats]:
    """(N, 2) centres and (N, 2) sizes of the objects' upright boxes, as fractions of their images' sides."""
    frames = np.array([image_size(scene.image) for scene in dataset.scenes])[dataset.objects.scene_ids]
    low, high = np.hsplit(quads.extents(dataset.objects.corners / frames[:, None]).clip(0, 1), 2)
    return (low + high) / 2, high - low


def format_summary(summary: dict[str, Any]) -> str:
    """A table of what `summarise` gives."""
    rows = [[name, *figures.values()] for name, figures in summary["classes"].items()]
    titles = ["class", "objects", "difficult", "images", "median short side", "median long side"]
    overall = ["all", summary["objects"], summary["difficult"], summary["images"], None, None]
    gsd = "; {:.3g} to {:.3g} m a pixel".format(*summary["gsd"]) if summary["gsd"] else ""
    return f"{format_table([titles, *rows, overall], 1)}\n\nimages without objects: {summary['empty_images']}{gsd}"
