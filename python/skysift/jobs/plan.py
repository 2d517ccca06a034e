"""Which files are read, and where each one's results go. All of it is settled before any work."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from skysift.errors import InputError, OutputError
from skysift.imagery.images import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, is_url
from skysift.imagery.video import is_video
from skysift.io.formats import DRAWN, extension_of
from skysift.io.labels import CLASS_LIST
from skysift.jobs import ledger
from skysift.jobs.stamps import Input, digest, files_of, identity_of

_COMPANION = re.compile(r"\.(prj|xml|ovr|msk|tab|rpb|wld|..w|(jpe?g|png|tiff?)w)")
"""Extensions of files that belong to an image beside them, such as world files."""


class Target(NamedTuple):
    path: Path | None
    """None for stdout."""
    format: str
    resumable: bool = False
    """Whether a record is kept of how it was made, so that a later run can leave it be."""


@dataclass(frozen=True)
class Job:
    source: Input
    targets: tuple[Target, ...]

    @property
    def name(self) -> str:
        """For people. A URL may hold a secret, which is left out."""
        return str(self.source) if isinstance(self.source, Path) else identity_of(self.source)

    @property
    def is_video(self) -> bool:
        return isinstance(self.source, Path) and is_video(self.source)


def plan_folder(
    inputs: Sequence[Input],
    folders: Sequence[Path],
    formats: Sequence[str],
    note: Callable[[str], None] = lambda _: None,
) -> list[Job]:
    """A result in each folder and format for each of `inputs`, and for each image or video in those that are folders.

    `note` is told of the files that are left out.
    """
    sources: dict[str, tuple[Input, str]] = {}
    for path in inputs:
        for source, name in _sources_at(path, note):
            sources.setdefault(identity_of(source) if isinstance(source, Path) else source, (source, name))
    taken = [Path(CLASS_LIST).stem] if "yolo-obb" in formats else []
    names = _distinct_names({path: name for path, (_, name) in sources.items()}, taken)
    jobs = []
    for key, (source, _) in sources.items():
        kinds = dict.fromkeys(_suited(name, Job(source, ())) for name in formats)
        targets = (Target(out / (names[key] + extension_of(kind)), kind, True) for out in folders for kind in kinds)
        jobs.append(Job(source, tuple(targets)))
    return jobs


def protect_inputs(jobs: Sequence[Job], others: Sequence[Path] = (), outputs: Sequence[Path] = ()) -> None:
    """Refuses a target, or one of `outputs`, that is an input, a file that an input depends on, or one of `others`."""
    paths = (target.path for job in jobs for target in job.targets if target.path is not None)
    if existing := {identity: path for path in (*paths, *outputs) if (identity := _identity(path))}:
        for source in (*others, *(file for job in jobs for file in files_of(job.source))):
            if (identity := _identity(source)) and identity in existing:
                raise OutputError(f"{existing[identity]} is an input, and will not be overwritten")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _suited(name: str, job: Job) -> str:
    """A drawn result is a video for a video and a picture for an image, so that one folder can hold both."""
    if name in DRAWN and job.is_video != (name == "mp4"):
        return "jpg" if name == "mp4" else "mp4"
    return name


def _sources_at(path: Input, note: Callable[[str], None]) -> list[tuple[Input, str]]:
    """Each with its result's name: its path within the folder, less the extension."""
    if isinstance(path, str):
        return [(path, PurePosixPath(identity_of(path)).stem.lstrip(".") or "image")]
    if not os.path.lexists(path):
        raise InputError(f"{path} does not exist")
    if not path.is_dir():
        return [(path, path.stem)]
    sources: list[tuple[Input, str]] = []
    others: Counter[str] = Counter()
    files = list(_walk(path, "", ()))
    readable = {name for file, name in files if file.suffix.lower() in IMAGE_SUFFIXES}
    for file, name in files:
        # An image that cannot be read is a job too, so that it is named and fails the run: unless, as with a camera's
        # raw files, a readable copy lies beside it.
        suffix = file.suffix.lower()
        if suffix in IMAGE_SUFFIXES or is_video(file) or (suffix in UNREADABLE_SUFFIXES and name not in readable):
            sources.append((file, name))
        elif not _COMPANION.fullmatch(suffix):
            others[suffix or "with no extension"] += 1
    if not sources:
        raise InputError(f"{path} holds no images or videos")
    if others:
        note(f"{path}: left out files of other kinds: {', '.join(f'{n} {kind}' for kind, n in others.most_common())}")
    return sources


def _walk(folder: Path, prefix: str, above: tuple[object, ...]) -> Iterator[tuple[Path, str]]:
    """All files but hidden ones, such as macOS's `._*`, and the results of an earlier run."""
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
        elif not (has_results and ledger.lists(path)):
            yield path, prefix + path.stem


def _distinct_names(names: dict[str, str], taken: Sequence[str]) -> dict[str, str]:
    """By absolute path. Those that clash, even only in case, become their path below their common folder."""
    if clashing := [path for path in _clashing(names, taken) if not is_url(path)]:
        common = os.path.commonpath([Path(path).parent for path in clashing])
        names = names | {path: os.path.relpath(path, common) for path in clashing}
    return names | {path: f"{names[path]}-{digest(os.fsencode(path))[:8]}" for path in _clashing(names, taken)}


def _clashing(names: dict[str, str], taken: Sequence[str]) -> list[str]:
    counts = Counter(name.casefold() for name in (*names.values(), *taken))
    return [path for path, name in names.items() if counts[name.casefold()] > 1]
