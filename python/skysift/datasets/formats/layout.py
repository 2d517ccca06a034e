"""What the readers share: how they report splits, and how they pair images with label files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from skysift.datasets.dataset import Dataset
from skysift.errors import InputError
from skysift.imagery.images import list_images
from skysift.io import labels

Splits = dict[str, Callable[[], Dataset]]
"""What a reader found at a path: how to read each split, by name. Empty if the path is not in its format."""
ALL = "all"
"""The name of the whole set."""
CLASS_LIST = labels.CLASS_LIST
_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)


def split_named(text: str) -> str | None:
    """`train`, `val` or `test`, if a file or folder name such as `instances_val2017` says which."""
    return next((_SPLIT_WORDS[word] for word in re.findall("[a-z]+", text.lower()) if word in _SPLIT_WORDS), None)


def by_split(paths: Iterable[Path]) -> dict[str, Path]:
    """Those of `paths` whose name says which split they are."""
    found: dict[str, Path] = {}
    for path in paths:
        if (name := split_named(path.name)) and found.setdefault(name, path) != path:
            raise InputError(f"{found[name]} and {path} both look like the {name} split: name one of them")
    return found


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """The files with those extensions, sorted, without hidden ones. None if there is no such folder."""
    paths = (path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes)
    return sorted(path for path in paths if not path.is_dir())


def folders_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def label_files(folder: Path) -> list[Path]:
    return [path for path in files_in(folder, ".txt") if path.stem.lower() not in ("classes", "readme")]


def images_in(*folders: Path) -> list[Path]:
    """The images of the first of `folders` that has any."""
    return next(filter(None, (list_images(folder) for folder in folders if folder.is_dir())), [])


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem, path) != path:
            raise InputError(f"{found[path.stem]} and {path} share a name, so labels cannot be paired with images")
    return found


def note_on(paths: Sequence[Path], problem: str) -> tuple[str, ...]:
    """One line about all of `paths`, or none if there are none."""
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return (f"{problem}: {paths[0]}{others}",) if paths else ()
