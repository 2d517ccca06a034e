"""How sets lie on disk: listing their files, and telling which folders and files are splits."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from skysift.datasets.dataset import Dataset
from skysift.errors import InputError
from skysift.imagery.images import list_images

Splits = dict[str, Callable[[], Dataset]]
"""What a reader found at a path: how to read each split, by name. Empty if the path is not in its format."""
ALL = "all"
"""The name of the whole set."""
USUAL_SPLITS = ("train", "val", "test")
LABEL_FOLDERS = ("annotations", "labels")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
_FILLERS = re.compile("instances|annotations?|coco|labels?|images?|imgs?|set|data|dataset|split|list|obj")
"""Words that stand beside a split's name and say nothing more."""


class AbsentSplitError(InputError):
    """A split is named, but its images or all of its labels are not there."""


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]+", name.lower()) if not _FILLERS.fullmatch(word)]


def split_named(name: str) -> str | None:
    """`train`, `val` or `test` for a name such as `Valid` or `instances_val2017`, but not for `training_area`."""
    words = _words(name)
    return _SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


def by_split(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """Files or folders by the split that each is, or else by its own name. If none is a split, all are under `ALL`.

    `cars_train` is a split only beside a partner such as `cars_val`; and `train_cars` only if there is nothing but
    partners, since `training_area` and `test_area` may be two sites of many.
    """
    names = {path: path.name if path.is_dir() else path.stem for path in paths}
    partners: dict[tuple[str, ...], dict[Path, str]] = {}  # by their words, with * for the split's
    for path, name in names.items():
        words = _words(name)
        if len(named := [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]) == 1:
            partners.setdefault(tuple("*" if word in _SPLIT_WORDS else word for word in words), {})[path] = named[0]
    splits: dict[Path, str] = {}
    for pattern, group in partners.items():
        if pattern == ("*",) or (len(set(group.values())) > 1 and (pattern[-1] == "*" or len(group) == len(paths))):
            splits |= group
    groups: dict[str, list[Path]] = {}
    for path, name in names.items():
        groups.setdefault(splits.get(path, name) if splits else ALL, []).append(path)
    return groups


def in_other_split(path: Path, root: Path, split: str | None) -> bool:
    """Whether a folder on the way from `root` to a file is named as another of train, val and test."""
    if split not in USUAL_SPLITS:
        return False
    named = {split_named(part) for part in Path(os.path.relpath(path.parent, root)).parts} - {None}
    return bool(named) and split not in named


def root_of(file: Path) -> Path:
    """The folder of the set that a label file belongs to."""
    folder = file.parent if file.parent.name else file.absolute().parent
    return folder.parent if folder.name.lower() in LABEL_FOLDERS else file.parent


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Without what is hidden, what macOS adds to archives, and what an unfinished command is writing."""
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        shown = [e for e in entries if not e.name.startswith((".", "__MACOSX")) and not e.name.endswith(".part")]
    return sorted(shown, key=lambda entry: entry.name)


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """The ordinary files with those extensions, in any letter case, sorted."""
    named = (folder / entry.name for entry in _entries(folder) if entry.name.lower().endswith(suffixes))
    return [path for path in named if path.is_file()]


def folders_in(folder: Path, *names: str) -> list[Path]:
    """The folders in `folder`, sorted; or those with `names`, in any letter case. No link leads back up from them."""
    entries = [entry for entry in _entries(folder) if not names or entry.name.lower() in names]
    inner = [folder / e.name for e in entries if (os.path.isdir(e) if e.is_symlink() else e.is_dir())]  # noqa: PTH112
    return [path for path in inner if not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve()))]


def walk(folder: Path) -> Iterator[Path]:
    """`folder` and every folder under it, each once however many links lead to it."""
    seen, waiting = set(), [folder] if folder.is_dir() else []
    while waiting:
        current = waiting.pop()
        if (real := current.resolve()) not in seen:
            seen.add(real)
            yield current
            waiting += sorted(folders_in(current), key=lambda path: (path.is_symlink(), path.name), reverse=True)


def images_under(folder: Path) -> list[Path]:
    """The images in a folder and in all the folders under it."""
    return [image for inner in walk(folder) for image in list_images(inner)]


def images_of(root: Path) -> list[Path]:
    """A set's images: those under its `images` or `JPEGImages`, or else in its folder, or else anywhere under that."""
    named = (images_under(folder) for folder in folders_in(root, "images", "jpegimages"))
    return next(filter(None, named), []) or list_images(root) or images_under(root)


def images_beside(folder: Path) -> list[Path]:
    """The images that a folder of labels alone is for: those in the `images` beside it, or in the folder above."""
    above = Path(os.path.normpath(folder / os.pardir))
    return images_under(above / "images") or list_images(above)


def label_files(folder: Path) -> list[Path]:
    """The text files in a folder, but for class lists and notes."""
    return [path for path in files_in(folder, ".txt") if not re.match(r"(_?classes|readme)(\.|$)", path.stem.lower())]


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """Raises `InputError` if two of the files differ only in their folder or extension."""
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem, path) != path:
            raise InputError(f"{found[path.stem]} and {path} share a name, so labels cannot be paired with images")
    return found


def note_on(places: Sequence[object], problem: str) -> tuple[str, ...]:
    """One line that counts `places` and names the first, or none if there are none."""
    return (f"{problem}: {len(places)} ({places[0]}{', ...' * (len(places) > 1)})",) if places else ()
