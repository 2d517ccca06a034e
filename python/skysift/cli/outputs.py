"""What `-o` and `--format` ask for."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from skysift.core.files import check_writable
from skysift.errors import InputError, OptionError
from skysift.imagery.video import is_video
from skysift.io.formats import BINARY, check_holds_video, extension_of, format_of, formats_ending
from skysift.io.results import check_replaceable
from skysift.jobs.plan import Job, Target, plan_folder

STDOUT = "-"


def plan_outputs(inputs: list[Path], outputs: list[str], formats: list[str]) -> list[Job]:
    """`outputs` are as typed, since a slash at the end marks a folder."""
    if len(set(map(extension_of, formats))) < len(formats):
        raise OptionError(f"the formats {', '.join(formats)} would share a file name: run once for each")
    folders = [out for out in outputs if out.endswith(os.sep) or os.path.isdir(out)]  # noqa: PTH112
    if len(inputs) > 1 or os.path.isdir(inputs[0]) or (folders and folders == outputs):  # noqa: PTH112
        return plan_folder(inputs, _folders(outputs), formats or ["geojson"])
    if folders:
        raise OptionError(f"{folders[0]} is a folder: give only folders with -o, or only files")
    return [_one_job(inputs[0], outputs or [STDOUT], formats)]


def _folders(outputs: list[str]) -> list[Path]:
    if not outputs or STDOUT in outputs:
        raise OptionError("several inputs need a folder for their results: give -o FOLDER")
    for out in outputs:
        check_writable(Path(out, "result"))
        if not (os.path.isdir(out) or out.endswith(os.sep)) and formats_ending(Path(out)):  # noqa: PTH112
            raise OptionError(f"several inputs need a folder for their results, and {out} is a file's name")
    return list({os.path.realpath(out): Path(out) for out in outputs}.values())


def _one_job(source: Path, outputs: list[str], formats: list[str]) -> Job:
    if not os.path.lexists(source):
        raise InputError(f"{source} does not exist")
    targets = {os.path.realpath(out): _target(out, formats) for out in outputs}.values()
    if unused := [name for name in formats if all(target.format != name for target in targets)]:
        raise OptionError(f"no output is for --format {unused[0]}: give -o a name ending in {extension_of(unused[0])}")
    for path, name, _ in targets:
        if is_video(source):
            check_holds_video(name, source)
        elif name == "mp4":
            raise OptionError(f"{source} is not a video: for a picture of its boxes, use png or jpg")
        if path is not None:
            check_writable(path)
            check_replaceable(path, name, source)
        elif name == "mp4" or (name in BINARY and sys.stdout.isatty()):
            raise OptionError(f"{name} needs a file: give -o NAME{extension_of(name)}")
    return Job(source, tuple(targets))


def _target(out: str, formats: list[str]) -> Target:
    """The extension picks the format. `--format` settles an extension that several share, or that is unknown."""
    if out == STDOUT:
        return Target(None, (formats or ["geojson"])[0])
    possible = formats_ending(Path(out))
    named = [name for name in formats if name in possible or not possible]
    return Target(Path(out), named[0] if named else format_of(Path(out)))
