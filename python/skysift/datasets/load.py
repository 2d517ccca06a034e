"""From the DATA that a user names to a data set: choosing its split, and counting the images that it leaves out."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from skysift.datasets import formats
from skysift.datasets.dataset import Dataset, LabelledImage
from skysift.datasets.disjoint import require_disjoint
from skysift.datasets.formats import layout, unpacking, yolo_config
from skysift.datasets.formats.layout import ALL, USUAL_SPLITS, AbsentSplitError, Splits
from skysift.datasets.regions import within_zones
from skysift.errors import InputError
from skysift.imagery.images import list_images, unreadable_images

PathLike = str | os.PathLike[str]


class NotLabelledError(InputError):
    """The path exists, but is in none of the formats."""


def load_dataset(
    data: PathLike, split: str | None = None, *, need_images: bool = True, zones: PathLike | None = None
) -> Dataset:
    """Reads a labelled set in any format.

    Args:
        data: The set's folder, main file or zip file. It may end in a split's name, as in `vedai:fold01`.
        split: The split to read if `data` names none and the set has several. By default, all are read.
        need_images: Whether labels whose images are absent are an error.
        zones: A vector file of polygons around the only ground that is labelled.

    Returns:
        The set, whose `notes` count whatever was left out or changed.

    Raises:
        InputError: The set is missing, damaged or ambiguous, lacks the split, or has an image in both train and val.
    """
    with _opening(data, Path(zones) if zones else None) as source:
        name = source.named or (split if split and source.is_split(split) else ALL)
        dataset = source.load(name, need_images)
        if split and name == ALL != source.named and ALL not in source.splits and split not in source.splits:
            dataset = replace(dataset, notes=(*dataset.notes, f"it has no {split} split, so all of it is read"))
        if name == "train" and not source.named and "val" in source.splits:
            try:  # a YAML file or an image list can put an image in both
                with suppress(AbsentSplitError):
                    require_disjoint([dataset], source.splits["val"]())
            except InputError as error:
                hint = f"to train without checking the val split, name {source.path}:train"
                raise InputError(f"{error} ({hint})") from error
        return within_zones(dataset, zones) if zones else dataset


def load_splits(data: PathLike) -> dict[str, Dataset]:
    """A set's train, val and test splits, where it is made of those; or else all that `data` names, as `all`.

    Raises:
        InputError: The set is missing, damaged or ambiguous.
    """
    with _opening(data) as source:
        if source.named or ALL in source.splits or not source.splits.keys() & USUAL_SPLITS:
            return {ALL: source.load(source.named or ALL)}
        loaded, absent = {}, []
        for name in (name for name in USUAL_SPLITS if name in source.splits):
            try:
                loaded[name] = source.load(name)
            except AbsentSplitError as error:
                absent.append(error)
        if not loaded:
            raise absent[0]
        notes = [f"split left out: {error}" for error in absent]
        return {name: replace(dataset, notes=(*dataset.notes, *notes)) for name, dataset in loaded.items()}


def load_unlabelled(folder: Path) -> Dataset:
    """The images of a folder, as a set with no classes. Raises `InputError` if there are none."""
    with _reading(folder):
        if not (images := layout.images_of(folder) if folder.is_dir() else []):
            raise InputError(f"{folder} holds neither labels nor images")
    return Dataset(folder, [LabelledImage.of(image, []) for image in images])


@dataclass(frozen=True)
class _Source:
    path: Path
    """As the user gave it."""
    place: Path
    """Where its files are, which for an archive is elsewhere."""
    named: str | None
    """The split that the user named."""
    splits: Splits

    def is_split(self, wanted: str) -> bool:
        """Whether the set is divided, or was meant to be. CVAT calls an undivided set's one part `train`."""
        if len(self.splits.keys() - {ALL}) > 1:
            return bool(self.splits.keys() & USUAL_SPLITS)
        folders = [*layout.folders_in(self.place), *layout.folders_in(self.place / "images")]
        return (
            ALL not in self.splits
            and wanted not in self.splits
            and any(layout.split_named(f.name) == wanted for f in folders)
        )

    def load(self, name: str, need_images: bool = True) -> Dataset:
        splits = self.splits
        is_divisible = ALL in splits or len(splits) == 1 or not splits.keys() & USUAL_SPLITS
        share = re.fullmatch("(train|val)([1-9][0-9]?)", name) if is_divisible and name not in splits else None
        if name not in (*splits, ALL) and not share:
            names = ", ".join(dict.fromkeys([*splits, ALL, *(["train70", "val30"] * is_divisible)]))
            raise InputError(f"{self.path} has no split {name!r}: name one as in {self.path}:{ALL}, from {names}")
        dataset = splits[name]() if name in splits else formats.read_whole(splits)
        notes = [f"{self.path} is unpacked in {self.place}"] if self.place != self.path else []
        if dataset.scenes and (share or name in (ALL, *USUAL_SPLITS)):
            notes += self._left_out(dataset, name)
        if share and dataset.scenes:
            dataset = _share(dataset, share[1], int(share[2]))
        dataset = replace(dataset, root=self.path, split=None if name == ALL else name, notes=(*dataset.notes, *notes))
        if not dataset.scenes:
            raise AbsentSplitError(f"{dataset} holds no images")
        if need_images and (missing := [scene.image for scene in dataset.scenes if not os.path.isfile(scene.image)]):  # noqa: PTH113
            raise InputError(*layout.note_on(missing, f"{dataset} has labels for missing images"))
        return dataset

    def _left_out(self, dataset: Dataset, split: str) -> list[str]:
        """Lines about the images that lie with the set, and are neither in `dataset` nor in another usual split."""
        top = self.place if self.place.is_dir() else self.place.parent
        folders = list(dict.fromkeys(scene.image.parent for scene in dataset.scenes if scene.image.parent.is_dir()))
        is_own_folder = any(folder.resolve().is_relative_to(top.resolve()) for folder in folders)
        if self.place.is_dir() or (self.place.suffix.lower() in yolo_config.SUFFIXES and is_own_folder):
            folders = [folder for folder in layout.walk(top) if not layout.in_other_split(folder / "any", top, split)]
        strays = _without([image for folder in folders for image in list_images(folder)], dataset)
        for other in USUAL_SPLITS if split in USUAL_SPLITS else ():
            if strays and other != split and other in self.splits:
                with suppress(InputError):
                    strays = _without(strays, self.splits[other]())
        unreadable = [image for folder in folders for image in unreadable_images(folder)]
        reason = "in no split or with no labels" if split in USUAL_SPLITS else "with no labels"
        return [
            *layout.note_on(strays, f"images left out, {reason}"),
            *layout.note_on(unreadable, "images left out, in a format that cannot be read"),
        ]


def _without(images: Sequence[Path], dataset: Dataset) -> list[Path]:
    real = cache(Path.resolve)
    known = {(real(scene.image.parent), scene.image.name) for scene in dataset.scenes}
    return [image for image in images if (real(image.parent), image.name) not in known]


@contextmanager
def _opening(data: PathLike, zones: Path | None = None) -> Iterator[_Source]:
    path, named = _parse(data)
    with _reading(path):
        place = unpacking.unzipped(path) if path.suffix.lower() == ".zip" and path.is_file() else path
        if not (splits := formats.find_splits(place, zones)):
            raise NotLabelledError(f"{path} is not a labelled set: found no {formats.NAMES} labels")
        yield _Source(path, place, named, {name: cache(read) for name, read in splits.items()})


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _parse(data: PathLike) -> tuple[Path, str | None]:
    """The path, and the split's name that follows it."""
    whole = os.fspath(data)
    before, _, name = whole.rpartition(":")
    if os.path.exists(whole):  # noqa: PTH110 - Path("") would be the working folder
        return Path(whole), None
    if before and name and os.path.exists(before):  # noqa: PTH110
        return Path(before), layout.split_named(name) if name.isalpha() and layout.split_named(name) else name
    raise InputError(f"{before if re.fullmatch(r'[a-z0-9]+', name) and before else whole} does not exist")


def _share(whole: Dataset, side: str, percent: int) -> Dataset:
    """`train70` is the first 70% of the photos and `val30` the rest, in an order that depends only on their names."""
    order = sorted(set(whole.photo_names), key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
    trained = set(order[: round(len(order) * (percent if side == "train" else 100 - percent) / 100)])
    pairs = zip(whole.scenes, whole.photo_names, strict=True)
    scenes = [scene for scene, name in pairs if (name in trained) == (side == "train")]
    return replace(whole, scenes=scenes, declared=whole.classes)
