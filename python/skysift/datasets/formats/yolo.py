"""YOLO and YOLO-OBB: `data.yaml` names the classes and the splits, and each image has a file of relative labels."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from skysift.datasets import quads
from skysift.datasets.dataset import Dataset, Label, LabelledImage
from skysift.datasets.formats import layout, text
from skysift.errors import InputError
from skysift.imagery.images import list_images
from skysift.imagery.scene import image_size
from skysift.io.labels import yolo_text

Names = Mapping[int, str] | None
"""Classes by id. Without any, a class is named by its id."""
_NOTHING = ("", "~", "null", None)


def find(path: Path) -> layout.Splits:
    if config := _config_at(path):
        return _splits_of(config)
    if not any((path / "labels").rglob("*.[tT][xX][tT]")):
        return _find_side_by_side(path)
    folders = layout.by_split(layout.folders_in(path / "images")) or {layout.ALL: path / "images"}
    return {name: partial(_read_folder, path, folder) for name, folder in folders.items() if folder.is_dir()}


def _find_side_by_side(path: Path) -> layout.Splits:
    """Label files among the images, as labelImg leaves them; or one split's own folder, `images/val`."""
    beside = (path / layout.CLASS_LIST).is_file() and bool(layout.label_files(path))
    if layout.images_in(path) and (beside or path.absolute().parent.name == "images"):
        return {layout.ALL: partial(_read_folder, path if beside else path.absolute().parent.parent, path)}
    return {}


def _config_at(path: Path) -> Path | None:
    if path.is_file():
        return path if path.suffix.lower() in (".yaml", ".yml") else None
    files = layout.files_in(path, ".yaml", ".yml")
    configs = [file for file in files if file.stem == "data"] or [file for file in files if "names" in _parse(file)]
    if len(configs) > 1:
        raise InputError(f"{path} has several YAML files that name classes: name one, such as {configs[0]}")
    return configs[0] if configs else None


def _parse(config: Path) -> dict[str, Any]:
    try:
        # BaseLoader builds only strings, lists and dictionaries, so a class called `no` or `007` stays as typed.
        fields = yaml.load(text.read_text(config), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{config}{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{config} is not valid YAML") from error
    return fields if isinstance(fields, dict) else {}


def _names_in(config: Path) -> Names:
    names = _parse(config).get("names")
    with text.blaming(f"{config}, names"):
        if not isinstance(names, list | dict):
            raise ValueError("expected a list of classes, or a class for each id")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((text.whole_number(key), text.class_name(name)) for key, name in pairs))


def _splits_of(config: Path) -> layout.Splits:
    fields, names = _parse(config), _names_in(config)
    entries = {name: value for key, value in fields.items() if key.isalpha() and (name := layout.split_named(key))}
    entries = {name: value for name, value in entries.items() if value not in _NOTHING}
    if not entries:
        raise InputError(f"{config} names no train, val or test images")
    if entries.keys() == {"train", "val"} and entries["train"] == entries["val"]:  # YOLO needs both, split or not
        entries = {layout.ALL: entries["train"]}
    return {name: partial(_read_split, config, fields.get("path", ""), entry, names) for name, entry in entries.items()}


def _read_split(config: Path, base: str, entries: str | list[str], names: Names) -> Dataset:
    images = []
    with text.blaming(str(config)):
        folders = [config.parent / _portable(base), config.parent]  # `path` is often another machine's
        for entry in [entries] if isinstance(entries, str) else entries:
            found = _locate(entry, folders)
            if found.is_dir():
                images += _images_under(found)
            else:
                images += [_locate(line, [found.parent, *folders]) for _, line in text.numbered_lines(found)]
    return _read(config.parent, list(dict.fromkeys(images)), names)


def _portable(entry: str) -> str:
    return entry.replace("\\", "/")


def _locate(entry: str, folders: Sequence[Path]) -> Path:
    spellings = _portable(entry), _portable(entry).removeprefix("../")  # Roboflow's paths start with a needless ../
    places = (folder / spelling for spelling in spellings for folder in folders)
    if (found := next((place for place in places if place.exists()), None)) is None:
        raise ValueError(f"{entry} does not exist, seen from {folders[0]}")
    return found


def _images_under(folder: Path) -> list[Path]:
    return list_images(folder) + [image for inner in layout.folders_in(folder) for image in _images_under(inner)]


def _read_folder(root: Path, folder: Path) -> Dataset:
    """A set without its own YAML file: the classes are in a list, or in the `data.yaml` of the set around it."""
    lists = (place / layout.CLASS_LIST for place in (root, root / "labels", _label_path(folder / "any").parent))
    configs = (place / "data.yaml" for place in (root, root.absolute().parent))
    if listing := next(filter(Path.is_file, lists), None):
        return _read(root, _images_under(folder), dict(enumerate(text.read_class_list(listing))))
    config = next(filter(Path.is_file, configs), None)
    return _read(root, _images_under(folder), _names_in(config) if config else None)


def _label_path(image: Path) -> Path:
    """In `labels` in place of the path's last `images`, or else beside the image."""
    beside = image.absolute().with_suffix(".txt")
    before, found, after = str(beside).rpartition(f"{os.sep}images{os.sep}")
    return Path(before, "labels", after) if found and Path(before, "labels").is_dir() else beside


def _read(root: Path, images: list[Path], names: Names) -> Dataset:
    places = ((image, _label_path(image).with_suffix(suffix)) for suffix in (".TXT", ".txt") for image in images)
    labels = {image: path for image, path in places if path.is_file()}
    if images and not labels:
        raise InputError(f"{root} has no label files: {images[0]} should have {_label_path(images[0])}")
    scenes = [
        LabelledImage.of(image, _labels(labels[image], image, names) if image in labels else []) for image in images
    ]
    notes = layout.note_on([image for image in images if image not in labels], "taken as empty, with no label file")
    return Dataset(root, scenes, tuple(names.values()) if names else (), notes=notes)


def _labels(path: Path, image: Path, names: Names) -> list[Label]:
    size = np.array(image_size(image))
    with text.Rows(path) as rows:
        return [_label(line.split(), size, names) for line in rows]


def _label(fields: list[str], size: np.ndarray, names: Names) -> Label:
    if len(fields) < 5 or len(fields) % 2 == 0:
        raise ValueError(f"expected class cx cy w h, or class x1 y1 ..., separated by spaces, not {len(fields)} fields")
    class_id, points = text.whole_number(fields[0]), np.reshape(text.numbers(fields[1:]), (-1, 2))
    if class_id < 0 or (names and class_id not in names):
        raise ValueError(f"there is no class {class_id} among the set's names")
    if len(points) == 2:
        centre, sides = points
        if (sides < 0).any():
            raise ValueError("the width or height is negative")
        points = quads.upright([*(centre - sides / 2), *(centre + sides / 2)])[0]
    if points.min(0).max() > 2:
        raise ValueError("coordinates must be fractions of the image's width and height, not pixels")
    return Label(quads.around(points * size), names[class_id] if names else str(class_id))


def write_labels(dataset: Dataset, folder: Path, classes: Sequence[str], oriented: bool) -> None:
    ids = {name: index for index, name in enumerate(classes)}
    folder.mkdir(parents=True)
    for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True):
        class_ids = np.array([ids[name] for name in scene.names], int)
        (folder / f"{stem}.txt").write_text(yolo_text(scene.corners, class_ids, image_size(scene.image), oriented))


def write_config(folder: Path, splits: Sequence[str], classes: Sequence[str]) -> None:
    entries = {name: f"images/{name}" for name in splits}
    if layout.ALL in splits:
        entries = {"train": "images", "val": "images"}
    config = yaml.safe_dump({**entries, "names": dict(enumerate(classes))}, sort_keys=False, allow_unicode=True)
    (folder / "data.yaml").write_text(config, "utf-8")
