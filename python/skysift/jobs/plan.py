"""Which files are read, and where each one's results go. All of it is settled before any work."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from skysift.errors import InputError, OutputError
from skysift.imagery.images import IMAGE_SUFFIXES
from skysift.imagery.video import is_video
from skysift.io.formats import DRAWN, extension_of
from skysift.io.labels import CLASS_LIST
from skysift.jobs import ledger
from skysift.jobs.stamps import digest, files_of


class Target(NamedTuple):
    path: Path | None
    """None for stdout."""
    format: str
    resumable: bool = False
    """Whether a record is kept of how it was made, so that a later run can leave it be."""


@dataclass(frozen=True)
class Job:
    source: Path
    targets: tuple[Target, ...]

    @property
    def name(self) -> str:
        return str(self.source)


def plan_folder(inputs: Sequence[Path], folders: Sequence[Path], formats: Sequence[str]) -> list[Job]:
    """A result in each folder and format for each file of `inputs`, which are files or folders."""
    sources: dict[str, tuple[Path, str]] = {}
    for path in inputs:
        for source, name in _sources_at(path):
            sources.setdefault(os.path.abspath(source), (source, name))  # noqa: PTH100 - links keep their own names
    taken = [Path(CLASS_LIST).stem] if "yolo-obb" in formats else []
    names = _distinct_names({path: name for path, (_, name) in sources.items()}, taken)
    jobs = []
    for key, (source, _) in sources.items():
        kinds = dict.fromkeys(_suited(name, source) for name in formats)
        targets = (Target(out / (names[key] + extension_of(kind)), kind, True) for out in folders for kind in kinds)
        jobs.append(Job(source, tuple(targets)))
    return jobs


def protect_inputs(jobs: Sequence[Job], others: Sequence[Path] = ()) -> None:
    """Refuse a target that is an input, a file that an input depends on, or one of `others`."""
    paths = (target.path for job in jobs for target in job.targets if target.path is not None)
    if existing := {identity: path for path in paths if (identity := _identity(path))}:
        for source in (*others, *(file for job in jobs for file in files_of(job.source))):
            if (identity := _identity(source)) and identity in existing:
                raise OutputError(f"{existing[identity]} is an input, and will not be overwritten")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _suited(name: str, source: Path) -> str:
    """A drawn result is a video for a video and a picture for an image, so that one folder can hold both."""
    if name in DRAWN and is_video(source) != (name == "mp4"):
        return "jpg" if name == "mp4" else "mp4"
    return name


def _sources_at(path: Path) -> list[tuple[Path, str]]:
    """Each with its result's name: its path within the folder, less the extension."""
    if not os.path.lexists(path):
        raise InputError(f"{path} does not exist")
    if not path.is_dir():
        return [(path, path.stem)]
    if not (sources := list(_walk(path, "", ()))):
        raise InputError(f"{path} holds no images or videos")
    return sources


def _walk(folder: Path, prefix: str, above: tuple[object, ...]) -> Iterator[tuple[Path, str]]:
    """Hidden files, such as macOS's `._*`, are not images. Nor are the pictures that an earlier run drew."""
    if (identity := _identity(folder)) in above:  # a link back up
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from error
    has_results = any(entry.name == ledger.FOLDER for entry in entries)
    for path in (folder / entry.name for entry in entries if not entry.name.startswith(".")):
        if os.path.isdir(path):  # noqa: PTH112 - never raises
            yield from _walk(path, f"{prefix}{path.name}/", (*above, identity))
        elif (path.suffix.lower() in IMAGE_SUFFIXES or is_video(path)) and not (has_results and ledger.lists(path)):
            yield path, prefix + path.stem


def _distinct_names(names: dict[str, str], taken: Sequence[str]) -> dict[str, str]:
    """By absolute path. Those that clash, even only in case, become their path below their common folder."""
    if clashing := _clashing(names, taken):
        common = os.path.commonpath([Path(path).parent for path in clashing])
        names = names | {path: os.path.relpath(path, common) for path in clashing}
    return names | {path: f"{names[path]}-{digest(os.fsencode(path))[:8]}" for path in _clashing(names, taken)}


def _clashing(names: dict[str, str], taken: Sequence[str]) -> list[str]:
    counts = Counter(name.casefold() for name in (*names.values(), *taken))
    return [path for path, name in names.items() if counts[name.casefold()] > 1]
