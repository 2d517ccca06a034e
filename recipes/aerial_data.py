"""The data of the model `aerial`: three public sets under VHR-10's class names, and the scenes kept aside."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from skysift import Detector, ops
from skysift.datasets import Dataset, load_dataset
from skysift.datasets.dataset import Label, LabelledImage

VEHICLES = ("small-vehicle", "large-vehicle", "car", "truck", "tractor", "camping-car", "bus", "van", "pickup")
DOUBTFUL_VEHICLES = ("motorbike", "other")
RENAMED = {"boat": "ship", **dict.fromkeys(VEHICLES + DOUBTFUL_VEHICLES, "vehicle")}
DOTA_KEPT_ASIDE = ("P0003", "P0013")
VHR10_FINE_GSD = 0.085
"""Metres a pixel of the VHR-10 scenes that label vehicles, from their cars' median length of 54 px."""
CAR_PIXELS = 30
"""No car is longer than this in the other VHR-10 scenes."""
SURE_SCORE, DOUBTFUL_SCORE = 0.55, 0.15


def is_kept_aside(scene: LabelledImage) -> bool:
    return scene.image.stem in DOTA_KEPT_ASIDE or scene.image.stem.endswith("5_co")


def renamed(scene: LabelledImage) -> LabelledImage:
    names = np.array([RENAMED.get(name, name) for name in scene.names.tolist()], np.str_)
    return replace(scene, names=names, difficult=scene.difficult | np.isin(scene.names, DOUBTFUL_VEHICLES))


def kept_aside(data: Path) -> Dataset:
    """With the sets' own class names."""
    scenes = [scene for name in ("dota", "vedai") for scene in load_dataset(data / name).scenes]
    return Dataset(data, list(filter(is_kept_aside, scenes)))


def training_sets(data: Path) -> tuple[Dataset, list[Dataset]]:
    """VHR-10's coarse scenes, whose cars have no labels, then its fine ones, DOTA's two kinds, and VEDAI."""
    vhr10 = load_dataset(data / "vhr10/train")
    coarse = [scene for scene in vhr10.scenes if "vehicle" not in scene.names]
    fine = [replace(scene, gsd=VHR10_FINE_GSD) for scene in vhr10.scenes if "vehicle" in scene.names]
    dota, vedai = (
        [renamed(s) for s in load_dataset(data / name).scenes if not is_kept_aside(s)] for name in ("dota", "vedai")
    )
    depots, marinas = ([scene for scene in dota if ("harbor" in scene.names) == wet] for wet in (False, True))
    named = ("vhr10/train", fine), ("dota", depots), ("dota", marinas), ("vedai", vedai)
    return Dataset(vhr10.root, coarse), [Dataset(data / name, scenes, vhr10.classes) for name, scenes in named]


def with_model_labels(dataset: Dataset, detector: Detector) -> Dataset:
    """Adds the cars that the set's labels leave out: sure ones as objects, and doubtful ones as difficult."""
    scenes = []
    results = detector.stream([scene.image for scene in dataset.scenes], DOUBTFUL_SCORE, classes=["vehicle"])
    for scene, found in zip(dataset.scenes, results, strict=True):
        longest = CAR_PIXELS if scene.gsd is None else 6 / scene.gsd
        labelled = ops.iou(found.boxes, scene.boxes[np.isin(scene.names, ("vehicle", "ship"))]).sum(1) > 0.1
        new = found[(found.boxes[:, 2:4].max(1) <= longest) & ~labelled]
        labels = [*map(Label, scene.corners, scene.names, scene.difficult)]
        labels += [
            Label(corners, "vehicle", score < SURE_SCORE)
            for corners, score in zip(new.corners, new.scores, strict=True)
        ]
        scenes.append(LabelledImage.of(scene.image, labels, scene.gsd))
    return Dataset(dataset.root, scenes, (*dataset.classes, "vehicle"))
