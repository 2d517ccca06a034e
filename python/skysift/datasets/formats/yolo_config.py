"""The file that describes a YOLO set: Ultralytics' `data.yaml`, or Darknet's `obj.data`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from skysift.datasets.formats import layout, text
from skysift.datasets.formats.documents import starts_with
from skysift.datasets.formats.locate import portable
from skysift.datasets.formats.yolo_lines import LineFormat
from skysift.errors import InputError

SUFFIXES = (".yaml", ".yml", ".data")
MAX_CLASSES = 100_000
_NOTHING: tuple[object, ...] = ("", "~", "null", "None", [])


@dataclass(frozen=True)
class Config:
    """A description that has been read."""

    file: Path
    lines: LineFormat
    splits: dict[str, list[PurePosixPath]]
    """Each split's folders of images, and files that list images."""
    bases: list[Path]
    """The folders that those paths may start from, the likeliest first."""


def find_config(path: Path) -> Path | None:
    """The file itself, or a folder's. Raises `InputError` if the folder has several."""
    if path.is_file():
        return path if path.suffix.lower() in SUFFIXES else None
    files = layout.files_in(path, *SUFFIXES)
    configs = [file for file in files if file.stem.lower() == "data"][:1] or [
        file for file in files if starts_with(file, rb"(?m)^\W*(names|nc)\W*[:=]")
    ]
    if len(configs) > 1:
        raise InputError(f"{path} has several files that name classes: name one, such as {configs[0]}")
    return configs[0] if configs else None


def read_config(file: Path) -> Config:
    """Raises `InputError` if the file is damaged. A `download` script in it is never run."""
    fields = _read_darknet(file) if file.suffix.lower() == ".data" else _read_yaml(file)
    with text.blaming(str(file)):
        splits: dict[str, list[PurePosixPath]] = {}
        for key, value in fields.items():
            # CVAT writes a list for each subset, under whatever name its user gave that.
            is_list = isinstance(value, str) and value.lower().endswith(".txt") and key not in ("names", "download")
            split = layout.split_named(key) if key.isalpha() else None
            if value not in _NOTHING and (split or is_list):
                splits.setdefault(split or key, []).extend(map(portable, [value] if isinstance(value, str) else value))
        entries = [entry for group in splits.values() for entry in group]
        # Roboflow writes ../test/images for its own test/images, even if it made none. Another set may lie there.
        if any(
            len(entry.parts) > 2 and _is_split_folder(entry) and _exists(file.parent.joinpath(*entry.parts[-2:]))
            for entry in entries
        ):
            splits = {name: list(map(_without_up, group)) for name, group in splits.items()}
        bases = _bases(file.parent, fields.get("path"), [entry for group in splits.values() for entry in group])
        return Config(file, _line_format(file, fields), splits, bases)


def locate(stated: PurePosixPath, bases: Sequence[Path]) -> Path | None:
    """A path as it is from one of `bases`; or else without its first folders, which are often another machine's."""
    places = (base / tail for tail in _tails(stated, bases[-1].absolute().name) for base in bases)
    return next((Path(os.path.normpath(place)) for place in places if _exists(place)), None)


def _tails(path: PurePosixPath, folder_name: str) -> Iterator[PurePosixPath]:
    """Ever shorter, but never so short as to mean another split: `test/images` must not become `images`."""
    yield path
    for start in range(1, len(path.parts)):
        dropped, tail = path.parts[start - 1], path.parts[start:]
        if (len(tail) < 3 and layout.split_named(dropped)) or (
            tail == ("images",) and dropped not in ("..", folder_name)
        ):
            return
        yield PurePosixPath(*tail)


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - Path.exists raises for a name that is too long


def _is_split_folder(path: PurePosixPath) -> bool:
    return path.name == "images" and layout.split_named(path.parent.name) is not None


def _without_up(path: PurePosixPath) -> PurePosixPath:
    return path.relative_to("..") if path.parts[:-2] == ("..",) and _is_split_folder(path) else path


def _bases(folder: Path, stated: Any, entries: list[PurePosixPath]) -> list[Path]:
    """Ultralytics reads `path` from the working folder or from a `datasets` folder, and people from the file's own."""
    if stated is None or stated in _NOTHING:
        return [folder]
    starts = (folder, folder / "..", Path(), folder / "datasets", folder / "../datasets", Path("datasets"))
    candidates = [
        folder / portable(stated),
        folder,
        *(start / portable(stated) for start in starts[1:] if stated != "."),
    ]
    return [next((base for base in candidates if any(_exists(base / entry) for entry in entries)), folder), folder]


def _line_format(file: Path, fields: dict[str, Any]) -> LineFormat:
    names = fields.get("names", "")
    if isinstance(names, str) and (listing := names and locate(portable(names), [file.parent])):
        names = list(text.read_class_list(listing))
    elif names in _NOTHING and "nc" in fields and text.whole_number(fields["nc"]) <= MAX_CLASSES:
        names = [f"class_{number}" for number in range(text.whole_number(fields["nc"]))]  # as Ultralytics names them
    if not isinstance(names, list | dict):
        raise ValueError("names must be a list of classes, or a class for each id")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    classes = dict(sorted((text.whole_number(key), text.class_name(name)) for key, name in pairs))
    if fields.get("kpt_shape"):
        return LineFormat(classes, math.prod(map(text.whole_number, fields["kpt_shape"])))
    from_cvat = fields.get("path") == "." and any(value == f"{key}.txt" for key, value in fields.items())
    return LineFormat(classes, after_box=int(from_cvat))


def _read_yaml(file: Path) -> dict[str, Any]:
    try:
        # BaseLoader builds only strings, lists and dictionaries, so a class called `no` or `007` stays as typed.
        fields = yaml.load(text.read_text(file), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{file}{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML") from error
    return fields if isinstance(fields, dict) else {}


def _read_darknet(file: Path) -> dict[str, Any]:
    pairs = (line.partition("=") for _, line in text.numbered_lines(file))
    return {key.strip(): value.strip() for key, _, value in pairs}


def write_config(folder: Path, splits: Sequence[str], classes: Sequence[str]) -> None:
    """Writes the `data.yaml` of a set whose images are in `images/<split>`, or in `images` if it has no splits."""
    entries = {name: f"images/{name}" for name in splits}
    if layout.ALL in splits:
        entries = {"train": "images", "val": "images"}
    config = yaml.safe_dump({**entries, "names": dict(enumerate(classes))}, sort_keys=False, allow_unicode=True)
    (folder / "data.yaml").write_text(config, "utf-8")
