"""COCO: a JSON file of images, categories and annotations."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from skysift.core.boxes import Floats
from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label
from skysift.datasets.formats import masks, text
from skysift.datasets.formats.collector import NOT_AREAS, Collector
from skysift.datasets.formats.documents import DocumentFormat
from skysift.errors import InputError
from skysift.imagery.scene import image_size
from skysift.io.labels import coco_image, coco_text


def read(file: Path, collector: Collector) -> None:
    """Adds a file's images to `collector`. Raises `InputError` for what is damaged."""
    document = text.read_json(file)
    with text.blaming(f"{file} is not a COCO file"):
        names = _unique(document["categories"], "name", "categories")
        names = {key: text.class_name(name) for key, name in names.items()}
        paths = _unique(document["images"], "file_name", "images")
        annotations = list(document["annotations"])
        from_label_studio = isinstance(info := document.get("info"), dict) and info.get("contributor") == "Label Studio"
        first_ids = {path: key for key, path in reversed(paths.items())}
    labels: dict[str, list[Label]] = {path: [] for path in paths.values()}
    for number, annotation in enumerate(annotations, 1):
        with text.blaming(place := f"{file}, annotation {number}"):
            image_id, category_id = str(annotation["image_id"]), str(annotation["category_id"])
            if image_id not in paths or category_id not in names:
                raise ValueError(f"image {image_id} or category {category_id} is not listed")
            if from_label_studio and first_ids[paths[image_id]] != image_id:  # it lists an image for each labeller
                collector.note("labels left out, as their image has a newer annotation", place)
            elif "keypoints" in annotation and not annotation.get("bbox"):
                collector.note(NOT_AREAS, place)
            else:
                labels[paths[image_id]].append(Label(_corners(annotation), names[category_id], _difficult(annotation)))
    used = {str(annotation["category_id"]) for annotation in annotations}
    with text.blaming(str(file)):
        placeholders = _placeholders(document["categories"]) - used
        collector.declare(name for key, name in names.items() if key not in placeholders)
        folders = collector.images.folders_for(file.stem)
        for entry in {entry["file_name"]: entry for entry in document["images"]}.values():
            image, size = (
                collector.images.locate(entry["file_name"], folders),
                (entry.get("width"), entry.get("height")),
            )
            if from_label_studio:
                _refuse_mixed_frames(file, image, size, collector)
            collector.add(image, labels[entry["file_name"]], file, size, text.resolution(entry.get("gsd")))


FORMAT = DocumentFormat(".json", rb'^\s*\{.*"(categories|images|annotations)"', read)


def _unique(entries: list[dict[str, Any]], field: str, kind: str) -> dict[str, Any]:
    """One field of each entry, by id."""
    values: dict[str, Any] = {}
    for entry in entries:
        if (first := values.setdefault(str(entry["id"]), entry[field])) != entry[field]:
            raise ValueError(f"two {kind} have the same id, {entry['id']}: {first!r} and {entry[field]!r}")
    return values


def _placeholders(categories: list[dict[str, Any]]) -> set[str]:
    """The ids of Roboflow's root category, the others' parent, and of labelme's and X-AnyLabeling's background."""
    parents = {category.get("supercategory") for category in categories}
    roots = [c for c in categories if c.get("supercategory") == "none" and c["name"] in parents]
    return {str(c["id"]) for c in categories if c in roots or c["name"] in ("_background_", "__background__")}


def _refuse_mixed_frames(file: Path, image: Path, size: tuple[Any, Any], collector: Collector) -> None:
    """Label Studio states a turned photo's stored size, while its labels were drawn as the browser showed it."""
    if image.is_file() and (header := collector.header(image)).size != header.stored_size == size:
        raise InputError(
            f"{image} has an EXIF rotation, so Label Studio's COCO file {file} is ambiguous: export JSON or YOLO"
        )


def _corners(annotation: dict[str, Any]) -> Floats:
    outlines = annotation.get("segmentation")
    if isinstance(outlines, dict) and outlines.get("counts"):
        return masks.around_coco_mask(outlines)
    if isinstance(outlines, list) and any(outlines):
        coordinates = text.numbers(np.hstack(outlines).tolist())
        if len(coordinates) > 4:  # labelme's converters write a box or a circle as two points
            return quads.around(coordinates)
    box = text.numbers(annotation["bbox"])
    if len(box) != 4 or min(box[2:]) < 0:  # tools disagree on what the numbers of a five-number box mean
        raise ValueError("bbox must be x, y, width and height: give a rotated box as a segmentation polygon")
    left, top, width, height = box
    (degrees,) = text.numbers([_attributes(annotation).get("rotation", 0)])
    return quads.turned(left, top, left + width, top + height, degrees)


def _attributes(annotation: dict[str, Any]) -> dict[str, Any]:
    """CVAT's."""
    attributes = annotation.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _difficult(annotation: dict[str, Any]) -> bool:
    """CVAT sets `iscrowd` to say only that the object is a mask."""
    attributes = _attributes(annotation)
    is_cvat_mask = bool(attributes) and isinstance(annotation.get("segmentation"), dict)
    crowd = attributes.get("is_crowd") if is_cvat_mask else annotation.get("iscrowd")
    return any(map(text.flag, (crowd, annotation.get("ignore"), (attributes | annotation).get("difficult"))))


def write_labels(dataset: Dataset, file: Path, classes: Sequence[str]) -> None:
    """Writes one file, whose category ids follow `classes`."""
    images = [
        coco_image(stem + scene.image.suffix, *image_size(scene.image), scene.gsd)
        for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True)
    ]
    corners, scene_ids, class_ids, difficult = dataset.objects
    class_ids = np.array([classes.index(name) for name in dataset.classes], int)[class_ids]
    # A crowd is the only mark that COCO's own scoring sets aside.
    file.write_text(coco_text(images, classes, corners, scene_ids, class_ids, iscrowd=difficult.astype(int)))
