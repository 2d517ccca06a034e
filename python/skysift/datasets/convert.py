"""Writing labelled sets in other formats."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from skysift.core.folders import new_folder
from skysift.datasets.dataset import Dataset
from skysift.datasets.formats import coco, dota, yolo
from skysift.datasets.formats.layout import ALL
from skysift.datasets.load import joined
from skysift.errors import OptionError

FORMATS = ("dota", "yolo", "yolo-obb", "coco")


def convert(splits: Mapping[str, Dataset], output: Path, to: str, link: bool = False) -> None:
    """Write the splits, as `load_splits` gives them, to a new folder. With `link`, images are symbolic links."""
    if to not in FORMATS:
        raise OptionError(f"cannot convert to {to!r}; the formats are {', '.join(FORMATS)}")
    classes = joined(list(splits.values())).classes  # so that ids mean the same in every split
    with new_folder(output) as folder:
        for name, dataset in splits.items():
            part = "" if name == ALL else name
            _place_images(dataset, folder / "images" / part if "yolo" in to else folder / part / "images", link)
            if to == "dota":
                dota.write_labels(replace(dataset, declared=classes), folder / part)
            elif to == "coco":
                coco.write_labels(dataset, folder / part / "annotations.json", classes)
            else:
                yolo.write_labels(dataset, folder / "labels" / part, classes, oriented=to == "yolo-obb")
        if "yolo" in to:
            yolo.write_config(folder, list(splits), classes)


def without_difficult(dataset: Dataset) -> Dataset:
    return replace(dataset, scenes=[scene.take(~scene.difficult) for scene in dataset.scenes], declared=dataset.classes)


def _place_images(dataset: Dataset, folder: Path, link: bool) -> None:
    folder.mkdir(parents=True)
    for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True):
        if link:
            (folder / (stem + scene.image.suffix)).symlink_to(scene.image.resolve())
        else:
            shutil.copyfile(scene.image, folder / (stem + scene.image.suffix))
