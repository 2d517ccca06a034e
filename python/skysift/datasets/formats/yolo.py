"""YOLO and YOLO-OBB: a text file of labels for each image, in `labels` or beside it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from skysift.datasets.dataset import Dataset
from skysift.datasets.formats import layout, text, yolo_config
from skysift.datasets.formats.collector import NO_IMAGE, Collector
from skysift.datasets.formats.layout import ALL, AbsentSplitError
from skysift.datasets.formats.locate import portable, spellings
from skysift.datasets.formats.yolo_config import Config
from skysift.datasets.formats.yolo_lines import EXTRA_NUMBERS, LineFormat
from skysift.errors import InputError
from skysift.imagery.images import IMAGE_SUFFIXES, list_images
from skysift.imagery.scene import image_size
from skysift.io.labels import yolo_text


def find(path: Path) -> layout.Splits:
    """The splits that a `data.yaml` or `obj.data` names, or those of a folder that has `labels`."""
    if file := yolo_config.find_config(path):
        config = yolo_config.read_config(file)
        splits = config.splits
        if splits.keys() == {"train", "val"} and splits["train"] == splits["val"]:  # YOLO needs both, split or not
            splits = {ALL: splits["train"]}
        if splits:
            return {name: partial(_read_split, config, entries) for name, entries in splits.items()}
        if path.is_file():
            raise InputError(f"{file} names no train, val or test images")
    label_folders = (inner for folder in layout.folders_in(path, "labels") for inner in layout.walk(folder))
    if not any(map(layout.label_files, label_folders)):
        return {}
    images = next(iter(layout.folders_in(path, "images", "jpegimages")), path)
    groups = layout.by_split([folder for folder in layout.folders_in(images) if folder.name.lower() != "labels"])
    if not groups or ALL in groups:
        groups = layout.by_split(layout.label_files(path))  # lists such as train.txt, or else notes
        groups = {name: groups[name] for name in layout.USUAL_SPLITS if name in groups} or {ALL: [images]}
    return {name: partial(_read_folders, path, places) for name, places in groups.items()}


def find_beside(path: Path) -> layout.Splits:
    """Label files among the images, as labelImg and Darknet keep them; or one split's own folder, `images/val`."""
    images = list_images(path) if path.is_dir() else []
    if {image.stem for image in images} & {file.stem for file in layout.label_files(path)}:
        return {ALL: partial(_read_folders, path, [path])}
    if images and (labels := _label_folders(path)[0]) != path and layout.label_files(labels):
        return {ALL: partial(_read_folders, Path(os.path.commonpath([path.absolute(), labels.absolute()])), [path])}
    return {}


def _read_folders(root: Path, places: list[Path]) -> Dataset:
    """A set with no description of its own: its classes are in a list, or in the description of the set around it."""
    folders = (root, *layout.folders_in(root, "labels"), *_label_folders(places[0]), root.absolute().parent)
    lines = LineFormat()
    for folder in dict.fromkeys(folders):
        if lists := layout.files_in(folder, "classes.txt", "_darknet.labels", ".names"):
            lines = LineFormat(dict(enumerate(text.read_class_list(lists[0]))))
            break
        if (folder / "data.yaml").is_file():
            lines = yolo_config.read_config(folder / "data.yaml").lines
            break
    return _read_split(Config(root / "data.yaml", lines, {}, [root]), [portable(str(p.absolute())) for p in places])


def _read_split(config: Config, entries: Sequence[PurePosixPath]) -> Dataset:
    collector, images = Collector(config.file.parent), []
    folders: list[Path] = []
    collector.declare(config.lines.names.values())
    for entry in entries:
        if (found := yolo_config.locate(entry, config.bases)) is None:
            error = AbsentSplitError if len(entries) == 1 else InputError
            raise error(f"{config.file} names {entry}, which does not exist")
        if found.is_dir():
            folders += layout.walk(found)
        else:
            images += _listed_images(found, config.bases, collector)
    images = list(dict.fromkeys([*(image for folder in folders for image in list_images(folder)), *images]))
    files = _pair(images, folders, collector)
    if images and not files:
        expected = _label_folders(images[0].parent)[0] / f"{images[0].stem}.txt"
        raise AbsentSplitError(
            f"{collector.root} has no label files for {entries[0]}: {images[0]} should have {expected}"
        )
    doubtful, has_polygons = [], False
    for image in images:
        labels = []
        if file := files.get(image):
            with text.Rows(file) as rows:
                for fields in map(str.split, rows):
                    labels.append(config.lines.parse(fields, collector.header(image).size))
                    doubtful += [rows.place] * config.lines.is_doubtful(fields)
                    has_polygons |= config.lines.is_polygon(fields)
        else:
            collector.note("images taken as empty, with no label file", image)
        collector.add(image, labels, file or config.file)
    if doubtful and not has_polygons:
        raise InputError(f"{doubtful[0]}: {EXTRA_NUMBERS}")
    return collector.dataset()


def _listed_images(listing: Path, bases: list[Path], collector: Collector) -> list[Path]:
    if listing.suffix.lower() in IMAGE_SUFFIXES:
        return [listing]
    images, missing = [], []
    for number, line in text.numbered_lines(listing):
        image = yolo_config.locate(portable(line), [listing.parent, *bases]) or (Path(line) if _is_file(line) else None)
        if image and image.is_file():
            images.append(image)
        else:
            missing.append(f"{listing}, line {number}")
            collector.note("listed images left out, as they do not exist", missing[-1])
    if missing and not images:
        raise AbsentSplitError(f"{missing[0]}: neither this image nor any other in the list exists")
    return images


def _is_file(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises for a name that is too long


def _label_folders(folder: Path) -> list[Path]:
    """Where a folder's labels may be: under `labels` in place of the last `images` in its path, or in itself."""
    found = []
    for path in dict.fromkeys([folder.absolute(), folder.resolve()]):
        if top := next((p for p in (path, *path.parents) if p.name.lower() in ("images", "jpegimages")), None):
            found += [labels / path.relative_to(top) for labels in layout.folders_in(top.parent, "labels")]
    return [*found, folder]


def _pair(images: list[Path], whole_folders: list[Path], collector: Collector) -> dict[Path, Path]:
    """Each image's label file. The files for `whole_folders`, whose images were all read, must all have an image."""
    by_folder: dict[Path, list[Path]] = {folder: [] for folder in whole_folders}
    for image in images:
        by_folder.setdefault(image.parent, []).append(image)
    pairs: dict[Path, Path] = {}
    expected: list[Path] = []
    whole, shared = set(whole_folders), collector.root / "labels"
    for folder, own in by_folder.items():
        # X-AnyLabeling puts `labels` beside the images' folder, whatever that is called.
        places = [*_label_folders(folder), *layout.folders_in(folder, "labels"), shared / folder.name, shared]
        for place in dict.fromkeys(places) if own else places[:1]:
            files = layout.label_files(place)
            if (found := _match_names(own, files)) or not own:
                pairs |= found
                serves_other_splits = place == shared and layout.split_named(folder.name)
                expected += files if folder in whole and not serves_other_splits else []
                break
    for file in sorted(set(expected) - set(pairs.values())):
        collector.note(NO_IMAGE, file)
    return pairs


def _match_names(images: list[Path], files: list[Path]) -> dict[Path, Path]:
    """For images of one folder: the file with each one's name, or else with the name that Label Studio gave it."""
    exact = {file.stem: file for file in files}
    pairs = {image: exact[image.stem] for image in images if image.stem in exact}
    if files and len(pairs) < len(images):
        taken = {image.stem for image in list_images(images[0].parent)}
        alike = {name: file for file in files if file.stem not in taken for name in spellings(file.stem)}
        pairs = {image: alike[name] for image in images if (name := spellings(image.stem)[0]) in alike} | pairs
    return pairs


def write_labels(dataset: Dataset, folder: Path, classes: Sequence[str], oriented: bool) -> None:
    """Writes a file for each image into a new folder. Ids follow `classes`."""
    ids = {name: index for index, name in enumerate(classes)}
    folder.mkdir(parents=True)
    for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True):
        class_ids = np.array([ids[name] for name in scene.names], int)
        (folder / f"{stem}.txt").write_text(yolo_text(scene.corners, class_ids, image_size(scene.image), oriented))
