"""Writing labelled sets in other formats."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from skysift.core.folders import new_folder
from skysift.datasets.dataset import Dataset
from skysift.datasets.formats import coco, dota, joined, labelme, yolo, yolo_config
from skysift.datasets.formats.layout import ALL
from skysift.errors import OptionError
from skysift.imagery.scene import image_size
from skysift.imagery.sidecars import sidecars

FORMATS = ("dota", "yolo", "yolo-obb", "coco", "labelme")


def convert(splits: Mapping[str, Dataset], output: Path, to: str, link: bool = False) -> list[str]:
    """Writes a set in another format.

    Args:
        splits: The set, as `load_splits` gives it.
        output: A new or empty folder.
        to: One of `FORMATS`.
        link: Make symbolic links to the images, and no copies.

    Returns:
        Lines that count what the format cannot hold.

    Raises:
        OptionError: The format is unknown.
        InputError: An image cannot be read.
        OutputError: The folder is not empty, or cannot be written.
    """
    if to not in FORMATS:
        raise OptionError(f"cannot convert to {to!r}; the formats are {', '.join(FORMATS)}")
    whole = joined(list(splits.values()))  # its classes serve every split, so that ids mean the same in each
    with new_folder(output) as folder:
        for name, dataset in splits.items():
            part = "" if name == ALL else name
            _place_images(dataset, folder / "images" / part if "yolo" in to else folder / part / "images", link)
            if to == "dota":
                dota.write_labels(replace(dataset, declared=whole.classes), folder / part)
            elif to == "coco":
                coco.write_labels(dataset, folder / part / "annotations.json", whole.classes)
            elif to == "labelme":
                labelme.write_labels(dataset, folder / part / "images")
            else:
                yolo.write_labels(dataset, folder / "labels" / part, whole.classes, oriented=to == "yolo-obb")
        if "yolo" in to:
            yolo_config.write_config(folder, list(splits), whole.classes)
        return _losses(whole, to)


def without_difficult(dataset: Dataset) -> Dataset:
    """A copy that lacks the difficult objects, and counts them in its notes."""
    scenes = [scene.take(~scene.difficult) for scene in dataset.scenes]
    note = f"difficult objects left out: {dataset.objects.difficult.sum()}"
    return replace(dataset, scenes=scenes, declared=dataset.classes, notes=(*dataset.notes, note))


def _losses(dataset: Dataset, to: str) -> list[str]:
    counts = {}
    if "yolo" in to:
        clipped = (scene.corners != scene.corners.clip(0, image_size(scene.image)) for scene in dataset.scenes)
        counts["boxes cut at their image's edge"] = sum(moved.any((1, 2)).sum() for moved in clipped)
        problem = "difficult objects that became ordinary, as YOLO has no such mark (see --drop-difficult)"
        counts[problem] = dataset.objects.difficult.sum()
    if to not in ("dota", "coco"):
        problem = f"images whose ground resolution was lost, as {to} cannot hold it"
        counts[problem] = sum(scene.fallback_gsd is not None for scene in dataset.scenes)
    return [f"{problem}: {count}" for problem, count in counts.items() if count]


def _place_images(dataset: Dataset, folder: Path, link: bool) -> None:
    """Each with the files that hold its georeference."""
    folder.mkdir(parents=True)
    for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True):
        for file in (scene.image, *sidecars(scene.image)):
            target = folder / (stem + file.name[len(scene.image.stem) :])
            if link or file.suffix.lower() == ".vrt":  # a copy of a VRT would lose its sources
                target.symlink_to(file.resolve())
            else:
                shutil.copyfile(file, target)
