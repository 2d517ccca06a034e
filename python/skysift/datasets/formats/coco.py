"""COCO: one JSON file of images, categories and annotations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from skysift.core.boxes import Floats, to_corners
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label, LabelledImage
from skysift.datasets.formats import layout, text
from skysift.errors import InputError
from skysift.imagery.scene import image_size
from skysift.io.labels import coco_image, coco_text

_MARKS = (b'"categories"', b'"images"', b'"annotations"')


def find(path: Path) -> layout.Splits:
    if path.is_file():
        return {layout.ALL: partial(_read, path)} if path.suffix.lower() == ".json" else {}
    files = [file for folder in (path, path / "annotations") for file in layout.files_in(folder, ".json")]
    files = [file for file in files if file.stem.startswith("instances")] or list(filter(_looks_like_coco, files))
    if named := layout.by_split(files):
        return {name: partial(_read, file) for name, file in named.items()}
    if len(files) > 1:
        raise InputError(f"{path} has several COCO files: name one, such as {files[0]}")
    return {layout.ALL: partial(_read, files[0])} if files else {}


def _looks_like_coco(file: Path) -> bool:
    if "annotations" in file.stem:  # even if it is damaged, so that the error is about this file
        return True
    with file.open("rb") as stream:
        start = stream.read(1 << 16)
    return any(mark in start for mark in _MARKS)


def _read(file: Path) -> Dataset:
    document = text.read_json(file)
    with text.blaming(f"{file} is not a COCO file"):
        names = {str(category["id"]): text.class_name(category["name"]) for category in document["categories"]}
        images = {str(image["id"]): image for image in document["images"]}
        if len(images) < len(document["images"]):
            raise ValueError("two images have the same id")
        annotations = list(document["annotations"])
    labels: dict[str, list[Label]] = {key: [] for key in images}
    for number, annotation in enumerate(annotations, 1):
        with text.blaming(f"{file}, annotation {number}"):
            image_id, category_id = str(annotation["image_id"]), str(annotation["category_id"])
            if image_id not in images or category_id not in names:
                raise ValueError(f"image {image_id} or category {category_id} is not listed")
            labels[image_id].append(Label(_corners(annotation), names[category_id], _is_difficult(annotation)))
    root = file.parent.parent if file.parent.name == "annotations" else file.parent
    folders = _image_folders(file, root)
    with text.blaming(f"{file}, images"):
        scenes = [
            LabelledImage.of(_locate(image["file_name"], folders), labels[key], text.resolution(image.get("gsd")))
            for key, image in images.items()
        ]
    return Dataset(root, scenes, tuple(names.values()))


def _corners(annotation: dict[str, Any]) -> Floats:
    outlines = annotation.get("segmentation")
    if isinstance(outlines, list) and any(outlines):  # a dictionary is a run-length mask
        return quads.around(text.numbers(np.hstack(outlines).tolist()))
    box = text.numbers(annotation["bbox"])
    if len(box) != 4 or min(box[2:]) < 0:  # tools disagree on what the numbers of a five-number box mean
        raise ValueError("bbox must be x, y, width and height: give a rotated box as a segmentation polygon")
    left, top, width, height = box
    (degrees,) = text.numbers([(annotation.get("attributes") or {}).get("rotation", 0)])  # CVAT's, about the centre
    return to_corners([left + width / 2, top + height / 2, width, height, np.radians(degrees)])[0]


def _is_difficult(annotation: dict[str, Any]) -> bool:
    return any(text.flag(annotation.get(key)) for key in ("iscrowd", "ignore", "difficult"))


def _image_folders(file: Path, root: Path) -> list[Path]:
    """Where images may lie: those of `instances_val2017.json` are in `val2017` or `images/val2017`."""
    split = layout.split_named(file.stem)
    inner = [folder for parent in (root / "images", root) for folder in layout.folders_in(parent)]
    named = [folder for folder in inner if file.stem.endswith(folder.name)]
    return [
        *named,
        *(folder for folder in inner if split and layout.split_named(folder.name) == split),
        root / "images",
        root,
    ]


def _locate(file_name: str, folders: Sequence[Path]) -> Path:
    spellings = file_name.replace("\\", "/"), PureWindowsPath(file_name).name  # it may be another machine's path
    places = (folder / spelling for spelling in spellings for folder in folders)
    return next(filter(Path.is_file, places), folders[0] / spellings[0])


def write_labels(dataset: Dataset, file: Path, classes: Sequence[str]) -> None:
    images = [
        coco_image(stem + scene.image.suffix, *image_size(scene.image), scene.gsd)
        for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True)
    ]
    corners, scene_ids, class_ids, difficult = dataset.objects
    class_ids = np.array([classes.index(name) for name in dataset.classes], int)[class_ids]
    # A crowd is the only mark that COCO's own scoring sets aside.
    file.write_text(coco_text(images, classes, corners, scene_ids, class_ids, iscrowd=difficult.astype(int)))
