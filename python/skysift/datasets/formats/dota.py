"""DOTA layout: `images/` beside `labelTxt/`, with a line `x1 y1 ... x4 y4 class difficult` for each object."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from skysift.datasets.dataset import Dataset, Label, LabelledImage
from skysift.datasets.formats import layout, text
from skysift.errors import InputError
from skysift.io.labels import class_list, dota_text, one_word_names

LABEL_FOLDERS = ("labeltxt", "annfiles")
"""How their names start, in lower case: the downloads add versions, as in `labelTxt-v1.5`."""


def find(path: Path) -> layout.Splits:
    if path.is_dir() and path.name.lower().startswith(LABEL_FOLDERS):
        return {layout.ALL: partial(_read, path.parent, path)}
    folders = [folder for folder in layout.folders_in(path) if folder.name.lower().startswith(LABEL_FOLDERS)]
    if path / "labelTxt" in folders:
        folders = [path / "labelTxt"]
    if len(folders) > 1:
        raise InputError(f"{path} has several label folders: name one, such as {folders[0]}")
    return {layout.ALL: partial(_read, path, folders[0])} if folders else {}


def _read(root: Path, label_folder: Path) -> Dataset:
    labels = layout.by_stem(layout.label_files(label_folder))
    if not labels:
        raise InputError(f"{label_folder} holds no label files")
    images = layout.by_stem(layout.images_in(root / "images", root))
    images = images or {stem: root / "images" / f"{stem}.png" for stem in labels}  # labels alone can score results
    if unlabelled := [image for stem, image in images.items() if stem not in labels]:
        (problem,) = layout.note_on(unlabelled, f"no label file in {label_folder} for")
        raise InputError(f"{problem} (an empty file marks an image without objects)")
    listing = root / layout.CLASS_LIST
    return Dataset(
        root,
        [read_scene(labels[stem], image) for stem, image in images.items()],
        text.read_class_list(listing) if listing.is_file() else (),
        notes=layout.note_on([path for stem, path in labels.items() if stem not in images], "left out, with no image"),
    )


def read_scene(labels: Path, image: Path) -> LabelledImage:
    with text.Rows(labels) as rows:
        found = [_label(line.split()) for line in rows]
    return LabelledImage.of(image, found, text.resolution(rows.headers.get("gsd")))


def _label(fields: list[str]) -> Label:
    words = fields[8:-1] if len(fields) > 9 else fields[8:]
    if not words or (len(words) > 1 and not all(word[0].isalpha() for word in words)):
        raise ValueError(f"expected x1 y1 ... x4 y4 class difficult, separated by spaces, not {len(fields)} fields")
    # 1 is difficult, and 2 is the devkit's mark for an object that a tile cuts off.
    return Label(text.numbers(fields[:8]), text.class_name(" ".join(words)), len(fields) > 9 and text.flag(fields[-1]))


def write_labels(dataset: Dataset, folder: Path) -> None:
    words = one_word_names(dataset.classes)
    (folder / "labelTxt").mkdir(parents=True)
    (folder / layout.CLASS_LIST).write_text(class_list(words.values()), "utf-8")
    for scene, stem in zip(dataset.scenes, dataset.scene_names, strict=True):
        lines = dota_text(scene.corners, (words[name] for name in scene.names), scene.difficult, scene.gsd)
        (folder / "labelTxt" / f"{stem}.txt").write_text(lines, "utf-8")
