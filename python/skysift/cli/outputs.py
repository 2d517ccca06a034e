"""What `-o` and `--format` ask for."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from skysift.core.files import check_writable
from skysift.errors import InputError, OptionError
from skysift.imagery.images import is_url
from skysift.io.formats import BINARY, check_holds_several, check_holds_video, extension_of, format_of, formats_ending
from skysift.io.results import check_replaceable
from skysift.jobs.combine import Combined
from skysift.jobs.plan import Job, Target, plan_folder
from skysift.jobs.stamps import Input

STDOUT = "-"


def plan_outputs(
    inputs: list[str], outputs: list[str], formats: list[str], counts: Path | None, note: Callable[[str], None]
) -> tuple[list[Job], Combined]:
    """A job for each input, and the outputs that draw on them all.

    `inputs` and `outputs` are as typed, since a path would spoil a URL, and a slash at the end marks a folder.
    """
    if len(set(map(extension_of, formats))) < len(formats):
        raise OptionError(f"the formats {', '.join(formats)} would share a file name: run once for each")
    if counts:
        from skysift.io.counts import check_counts_file  # slow to load

        check_counts_file(counts)
        if os.path.realpath(counts) in map(os.path.realpath, outputs):
            raise OptionError(f"{counts} is named for both the boxes and the counts")
    sources: list[Input] = [text if is_url(text) else Path(text) for text in inputs]
    is_several = len(inputs) > 1 or os.path.isdir(inputs[0])  # noqa: PTH112
    folders = [out for out in outputs if _is_folder(out, is_several)]
    if folders and folders != outputs:
        raise OptionError(f"{folders[0]} is a folder: give only folders with -o, or only files")
    if folders:
        for out in folders:
            check_writable(Path(out, "result"))
        distinct = list({os.path.realpath(out): Path(out) for out in folders}.values())
        return plan_folder(sources, distinct, formats or ["geojson"], note), Combined((), counts, distinct[0])
    if not is_several:
        return [_one_job(sources[0], outputs or ([] if counts and not formats else [STDOUT]), formats)], Combined(
            (), counts
        )
    if STDOUT in outputs or not (outputs or counts):
        raise OptionError("several inputs need a place for their results: give -o FOLDER, or -o FILE for one layer")
    files = _targets(outputs, formats, None)
    for target in files:
        check_holds_several(target.format)
    return plan_folder(sources, [], [], note), Combined(files, counts, is_survey=True)


def _is_folder(out: str, is_several: bool) -> bool:
    if out.endswith(os.sep) or os.path.isdir(out):  # noqa: PTH112
        return True
    return is_several and out != STDOUT and not formats_ending(Path(out))


def _one_job(source: Input, outputs: list[str], formats: list[str]) -> Job:
    if isinstance(source, Path) and not os.path.lexists(source):
        raise InputError(f"{source} does not exist")
    job = Job(source, _targets(outputs, formats, source if isinstance(source, Path) else None))
    for path, name, _ in job.targets:
        if job.is_video:
            check_holds_video(name, source)
        elif name == "mp4":
            raise OptionError(f"{job.name} is not a video: for a picture of its boxes, use png or jpg")
        if path is None and (name == "mp4" or (name in BINARY and sys.stdout.isatty())):
            raise OptionError(f"{name} needs a file: give -o NAME{extension_of(name)}")
    return job


def _targets(outputs: list[str], formats: list[str], source: Path | None) -> tuple[Target, ...]:
    targets = tuple({os.path.realpath(out): _target(out, formats) for out in outputs}.values())
    if unused := [name for name in formats if all(target.format != name for target in targets)]:
        raise OptionError(f"no output is for --format {unused[0]}: give -o a name ending in {extension_of(unused[0])}")
    for path, name, _ in targets:
        if path is not None:
            check_writable(path)
            check_replaceable(path, name, source)
    return targets


def _target(out: str, formats: list[str]) -> Target:
    """The extension picks the format. `--format` settles an extension that several share, or that is unknown."""
    if out == STDOUT:
        return Target(None, (formats or ["geojson"])[0])
    possible = formats_ending(Path(out))
    named = [name for name in formats if name in possible or not possible]
    return Target(Path(out), named[0] if named else format_of(Path(out)))
