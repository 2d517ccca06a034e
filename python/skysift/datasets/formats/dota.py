"""DOTA layout: `images/` beside `labelTxt/`, with a line `x1 y1 ... x4 y4 class difficult` for each object."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from skysift.datasets.dataset import Dataset, Label
from skysift.datasets.formats import layout, text
from skysift.datasets.formats.collector import NO_IMAGE, Collector
from skysift.datasets.formats.documents import starts_with
from skysift.errors import InputError
from skysift.imagery.images import list_images
from skysift.io.labels import CLASS_LIST, class_list, dota_text, one_word_names

LABEL_FOLDERS = ("labeltxt", "annfiles")
"""How their names start, in lower case: the downloads add versions, as in `labelTxt-v1.5`."""
_FLAG = re.compile(r"[012](\.0*)?|-1|true|false|yes|no", re.IGNORECASE)
"""1 is difficult, and 2 is the devkit's mark for an object that a tile cuts off."""
_MISPLACED_NUMBER = re.compile(r"-?\d*[.,]\d+|-\d+")
_LINE = rb"(?m)^(-?[\d.]+[ \t]+){8}[^-+.\d\s]"


def find(path: Path) -> layout.Splits:
    """The set in a folder that has a folder of labels, or in that folder itself."""
    if path.is_dir() and path.name.lower().startswith(LABEL_FOLDERS):
        return {layout.ALL: partial(_read, path.parent, path)}
    folders = [folder for folder in layout.folders_in(path) if folder.name.lower().startswith(LABEL_FOLDERS)]
    if path / "labelTxt" in folders:
        folders = [path / "labelTxt"]
    if len(folders) > 1:
        raise InputError(f"{path} has several label folders: name one, such as {folders[0]}")
    folders = folders or list(filter(_holds_dota, [*layout.folders_in(path, *layout.LABEL_FOLDERS), path]))
    return {layout.ALL: partial(_read, path, folders[0])} if folders else {}


def _holds_dota(folder: Path) -> bool:
    """For a folder whose name does not say."""
    first = next((file for file in layout.label_files(folder) if file.stat().st_size), None)
    return first is not None and starts_with(first, _LINE)


def _read(root: Path, label_folder: Path) -> Dataset:
    files, collector = layout.by_stem(layout.label_files(label_folder)), Collector(root)
    if not files:
        raise layout.AbsentSplitError(f"{label_folder} holds no label files")
    images = layout.by_stem(
        (list_images(root / "images") if (root / "images").is_dir() else []) or layout.images_of(root)
    )
    if not images.keys() & files.keys() and not (root / "images").is_dir():
        images = {}  # those are other pictures, such as a report's
    images = images or {stem: root / "images" / f"{stem}.png" for stem in files}  # labels alone can score results
    if unlabelled := [image for stem, image in images.items() if stem not in files]:
        (problem,) = layout.note_on(unlabelled, f"images with no label file in {label_folder}")
        raise InputError(f"{problem}; an empty file marks an image without objects")
    if (root / CLASS_LIST).is_file():
        collector.declare(text.read_class_list(root / CLASS_LIST))
    for stem, image in images.items():
        with text.Rows(files[stem]) as rows:
            labels = [_label(line.split()) for line in rows]
        collector.add(image, labels, files[stem], gsd=text.resolution(rows.headers.get("gsd")))
    for stem in sorted(files.keys() - images.keys()):
        collector.note(NO_IMAGE, files[stem])
    return collector.dataset()


def _label(fields: list[str]) -> Label:
    """A class may have several words, and numbers among them, as `Boeing 737` has."""
    flagged = len(fields) > 9 and bool(_FLAG.fullmatch(fields[-1]))
    words = fields[8:-1] if flagged else fields[8:]
    stray = any(word == "0" or _MISPLACED_NUMBER.fullmatch(word) for word in words[1:])  # a score, or a second flag
    if not words or stray or (len(words) > 1 and _is_number(words[0])):
        raise ValueError(f"expected x1 y1 ... x4 y4 class difficult, separated by spaces, not {len(fields)} fields")
    if not flagged and len(words) > 1 and re.fullmatch(r"\d", words[-1]):
        raise ValueError(f"{words[-1]} could end the class or be its difficult flag: end the line with 0 or 1")
    return Label(text.numbers(fields[:8]), text.class_name(" ".join(words)), flagged and text.flag(fields[-1]))


def _is_number(word: str) -> bool:
    return bool(re.fullmatch(r"[-+\d.,]+", word))


def write_labels(dataset: Dataset, folder: Path) -> None:
    """Writes `labelTxt` and the list of classes into `folder`."""
    words = one_word_names(dataset.classes)
    (folder / "labelTxt").mkdir(parents=True)
    (folder / CLASS_LIST).write_text(class_list(words.values()), "utf-8")
    for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True):
        lines = dota_text(scene.corners, (words[name] for name in scene.names), scene.difficult, scene.gsd)
        (folder / "labelTxt" / f"{stem}.txt").write_text(lines, "utf-8")
