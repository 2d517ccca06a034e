"""VEDAI: images named `00000123_co`, with one annotation file for all of them or one for each, and fold lists."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from skysift.datasets.dataset import Dataset, Label
from skysift.datasets.formats import layout, text
from skysift.datasets.formats.collector import NO_IMAGE, Collector
from skysift.errors import InputError
from skysift.imagery.images import list_images

CLASSES = {
    **{1: "car", 2: "truck", 4: "tractor", 5: "camping-car", 7: "motorbike", 8: "bus"},
    **{9: "van", 10: "other", 11: "pickup", 23: "boat", 31: "plane"},
}
GSD_BY_WIDTH = {1024: 0.125, 512: 0.25}
_JOINT_COLUMNS = "id cx cy angle x1 x2 x3 x4 y1 y2 y3 y4 class contained occluded"
_SINGLE_COLUMNS = "cx cy angle class contained occluded x1 x2 x3 x4 y1 y2 y3 y4"


def find(path: Path) -> layout.Splits:
    """The files lie together, or as downloaded: `Annotations1024` beside `Vehicules1024`, or the same for 512."""
    if path.is_file() and re.fullmatch(r"annotation(1024|512)\.txt", path.name):
        return _find_in(path.parent, path)
    folders = (path, path / "Annotations1024", path / "Annotations512")
    return next(filter(None, (_find_in(folder, None) for folder in folders if folder.is_dir())), {})


def _find_in(folder: Path, joint: Path | None) -> layout.Splits:
    texts = layout.files_in(folder, ".txt")
    joint = joint or next((path for path in texts if re.fullmatch(r"annotation(1024|512)", path.stem)), None)
    singles = {int(path.stem): path for path in texts if re.fullmatch("[0-9]{8}", path.stem)}
    downloaded = folder.parent / folder.name.replace("Annotations", "Vehicules")
    places = (place for place in (folder, folder / "images", downloaded) if place.is_dir() and (joint or singles))
    images = next(filter(None, (_by_id(list_images(place)) for place in places)), {})
    if not joint and not images:
        return {}
    whole = cache(partial(_read, folder, images, joint, singles))
    folds = {path.stem: path for path in texts if re.fullmatch(r"fold\d+(test)?", path.stem)}
    if first := next((name for name in folds if f"{name}test" in folds), None):
        folds = {"train": folds[first], "val": folds[f"{first}test"], **folds}
    return {**{name: partial(_fold, whole, path) for name, path in folds.items()}, layout.ALL: whole}


def _by_id(images: list[Path]) -> dict[int, Path]:
    """The colour image of each scene, or its infrared one where there is no other."""
    matches = [(re.fullmatch("([0-9]{8})_(co|ir)", image.stem), image) for image in reversed(images)]
    return dict(sorted({int(match[1]): image for match, image in matches if match}.items()))


def _read(root: Path, images: dict[int, Path], joint: Path | None, singles: dict[int, Path]) -> Dataset:
    if not images:
        raise InputError(f"{root} has VEDAI labels but no images named like 00000000_co.png")
    labels: dict[int, list[Label]] = defaultdict(list)
    for scene_id, path in [(None, joint)] if joint else [item for item in singles.items() if item[0] in images]:
        with text.Rows(path) as rows:
            for line in rows:
                row = _row(line, _JOINT_COLUMNS if joint else _SINGLE_COLUMNS)
                labels[text.whole_number(row["id"]) if scene_id is None else scene_id].append(_label(row))
    collector, first = Collector(root), next(iter(images.values()))
    width = collector.header(first).size[0]
    if joint and width in GSD_BY_WIDTH and joint.stem != f"annotation{width}":
        raise InputError(f"{joint} is for images of another size: {first} is {width} px wide")
    collector.declare(CLASSES.values())
    for scene_id in sorted((labels if joint else singles).keys() - images.keys()):
        if joint:
            collector.note("labels left out, with no image", f"{scene_id:08} in {joint}", len(labels[scene_id]))
        else:
            collector.note(NO_IMAGE, singles[scene_id])
    for scene_id, image in images.items():
        collector.add(image, labels[scene_id], joint or singles.get(scene_id, root), gsd=GSD_BY_WIDTH.get(width))
    return collector.dataset()


def _row(line: str, columns: str) -> dict[str, float]:
    fields, titles = line.split(), columns.split()
    if len(fields) != len(titles):
        raise ValueError(f"expected {columns}, separated by spaces, not {len(fields)} fields")
    return dict(zip(titles, text.numbers(fields), strict=True))


def _label(row: dict[str, float]) -> Label:
    class_id = text.whole_number(row["class"])
    return Label([row[axis + corner] for corner in "1234" for axis in "xy"], CLASSES.get(class_id, str(class_id)))


def _fold(read_whole: Callable[[], Dataset], listing: Path) -> Dataset:
    with text.Rows(listing) as rows:
        ids = {text.whole_number(line) for line in rows}
    whole = read_whole()
    return replace(whole, scenes=[scene for scene in whole.scenes if int(scene.image.stem[:8]) in ids])
