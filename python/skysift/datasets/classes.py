"""Matching and renaming classes."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from skysift.core.boxes import Integers
from skysift.errors import OptionError


def class_key(name: str) -> str:
    """The same for the ways that formats spell one class: `Storage tank`, `storage_tank` and `storage/tank`."""
    return re.sub(r"[\s_/\\-]+", "-", unicodedata.normalize("NFKC", name).casefold())


def find_classes(names: Iterable[str], classes: Sequence[str]) -> Integers:
    """The index in `classes` of each name, or -1. The same spelling wins over one that is only alike."""
    exact = {name: index for index, name in enumerate(classes)}
    alike = {class_key(name): index for name, index in exact.items()}
    return np.array([exact.get(name, alike.get(class_key(name), -1)) for name in names], np.int64)


def rename_classes(names: Sequence[str], class_map: Mapping[str, str]) -> list[str]:
    """Each name's new name, or itself if `class_map` has none. A name that is spelt like a new name becomes it."""
    complete = {**{new: new for new in class_map.values()}, **class_map}
    new_names, ids = list(complete.values()), find_classes(names, list(complete))
    return [new_names[index] if index >= 0 else name for name, index in zip(names, ids, strict=True)]


def parse_class_map(texts: Iterable[str]) -> dict[str, str]:
    """Turns texts such as `car,bus=vehicle` into a new name for each old one.

    Raises:
        OptionError: A text has another form, or a class is given two new names.
    """
    class_map: dict[str, str] = {}
    for text in texts:
        *olds, new = (name.strip() for name in re.split("[,=]", text))
        if not re.fullmatch("[^=]+=[^=,]+", text) or not all([*olds, new]):
            raise OptionError(f"a class mapping looks like car,bus=vehicle, not {text!r}: repeat --map for another")
        for old in olds:
            if class_map.setdefault(old, new) != new:
                raise OptionError(f"{old!r} is mapped to both {class_map[old]!r} and {new!r}")
    return class_map


def check_class_map(class_map: Mapping[str, str], classes: Sequence[str]) -> None:
    """Raises `OptionError` if the mapping renames something that is none of `classes`, as a typing error does."""
    for old, index in zip(class_map, find_classes(class_map, classes), strict=True):
        if index < 0:
            raise OptionError(f"there is no class {old!r} to map; the classes are {', '.join(dict.fromkeys(classes))}")
