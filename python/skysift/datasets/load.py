"""From the DATA that a user names to a data set: recognise its format, and choose its split."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.datasets.disjoint import require_disjoint
from skysift.datasets.formats import coco, dota, geo, layout, vedai, voc, yolo
from skysift.datasets.formats.layout import ALL, Splits
from skysift.datasets.regions import within_zones
from skysift.errors import InputError

USUAL_SPLITS = ("train", "val", "test")


class NotLabelledError(InputError):
    """The path exists, but is in none of the formats."""


def load_dataset(
    data: str | os.PathLike[str], split: str | None = None, *, need_images: bool = True, zones: Path | None = None
) -> Dataset:
    """Read a labelled set in any format, from its folder or its main file.

    `data` may end in a split's name, as in `vedai:fold01`. If it does not and the set has splits, `split` is
    read, or else all of them. Without `need_images`, labels whose images are absent are enough.
    """
    path, named = _parse(data)
    with _reading(path):
        splits = _find(path)
        name = named or (split if split and splits.keys() != {ALL} else ALL)
        dataset = _load(path, splits, name, need_images)
        if name == "train" and not named and "val" in splits:
            _require_held_out(dataset, splits, path)
        return within_zones(dataset, zones) if zones else dataset


def load_splits(data: str | os.PathLike[str]) -> dict[str, Dataset]:
    """A set's train, val and test splits, where it is made of those; or else all that `data` names, as `all`."""
    path, named = _parse(data)
    with _reading(path):
        splits = _find(path)
        if named or ALL in splits:
            return {ALL: _load(path, splits, named or ALL, True)}
        return {name: _load(path, splits, name, True) for name in USUAL_SPLITS if name in splits}


def load_unlabelled(folder: Path) -> Dataset:
    """The images in a folder, or in its `images`, as a set with no classes."""
    with _reading(folder):
        if not (images := layout.images_in(folder / "images", folder)):
            raise InputError(f"{folder} holds neither labels nor images")
    return Dataset(folder, [LabelledImage.of(image, []) for image in images])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _parse(data: str | os.PathLike[str]) -> tuple[Path, str | None]:
    whole = os.fspath(data)
    before, _, name = whole.rpartition(":")
    if os.path.exists(whole):  # noqa: PTH110 - Path("") would be the working folder
        return Path(whole), None
    if before and name and os.path.exists(before):  # noqa: PTH110
        return Path(before), name
    raise InputError(f"{before if re.fullmatch(r'[a-z0-9]+', name) and before else whole} does not exist")


def _find(path: Path) -> Splits:
    if splits := _find_here(path) or _find_in_folders(_find_here, path):
        return splits
    raise NotLabelledError(
        f"{path} is not a labelled set: found no DOTA, VEDAI, YOLO, COCO, VOC, GeoJSON or GPKG labels"
    )


def _find_here(path: Path) -> Splits:
    # Some DOTA sets come with a data.yaml; and GeoJSON beside other labels is more likely a detector's results.
    finders = dota.find, partial(_find_in_folders, dota.find), vedai.find, yolo.find, coco.find, voc.find, geo.find
    return next(filter(None, (find(path) for find in finders)), {})


def _find_in_folders(find: Callable[[Path], Splits], path: Path) -> Splits:
    """Folders called train, val and test that are each a set of their own."""
    found = {folder: find(folder) for folder in layout.folders_in(path) if layout.split_named(folder.name)}
    folders = layout.by_split(folder for folder, splits in found.items() if splits)
    return {name: partial(_whole, found[folder]) for name, folder in folders.items()}


def _load(path: Path, splits: Splits, name: str, need_images: bool) -> Dataset:
    if name in splits:
        dataset = splits[name]()
    elif name == ALL:
        dataset = _whole(splits)
    elif ALL in splits and (share := re.fullmatch("(train|val)([1-9][0-9]?)", name)):
        dataset = _share(splits[ALL](), share[1], int(share[2]))
    else:
        names = [*splits, "train70", "val30"] if ALL in splits else [*splits, ALL]
        raise InputError(f"{path} has no split {name!r}: name one as in {path}:{names[0]}, from {', '.join(names)}")
    dataset = replace(dataset, root=path, split=None if name == ALL else name)
    if not dataset.scenes:
        raise InputError(f"{dataset} holds no images")
    if need_images and (missing := [scene.image for scene in dataset.scenes if not scene.image.is_file()]):
        raise InputError(*layout.note_on(missing, f"{dataset} has labels for missing images"))
    return dataset


def _whole(splits: Splits) -> Dataset:
    return splits[ALL]() if ALL in splits else joined([load() for load in splits.values()])


def joined(parts: Sequence[Dataset]) -> Dataset:
    """One set with each image of `parts` once."""
    scenes = {scene.image: scene for part in parts for scene in part.scenes}
    declared = dict.fromkeys(name for part in parts for name in part.declared)
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return Dataset(parts[0].root, list(scenes.values()), tuple(declared), notes=tuple(notes))


def _share(whole: Dataset, side: str, percent: int) -> Dataset:
    """`train70` is the first 70% of the images and `val30` the rest, in an order that depends only on their names."""
    order = sorted(whole.scene_names, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
    trained = set(order[: round(len(order) * (percent if side == "train" else 100 - percent) / 100)])
    pairs = zip(whole.scenes, whole.scene_names, strict=True)
    scenes = [scene for scene, name in pairs if (name in trained) == (side == "train")]
    return replace(whole, scenes=scenes, declared=whole.classes)


def _require_held_out(train: Dataset, splits: Splits, path: Path) -> None:
    """A YAML file or an image list can put an image in both splits."""
    try:
        require_disjoint([train], splits["val"]())
    except InputError as error:
        raise InputError(f"{error} (to train without checking the val split, name {path}:train)") from error
