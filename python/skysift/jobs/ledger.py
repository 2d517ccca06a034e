"""A record of how each result was made, in a hidden folder beside it.

A result is replaced in three steps: the old one goes, the record is written, and the new one is renamed into place.
So wherever a process dies, a result that exists is whole, and its record is about it. Each result has its own
record and lock, so any number of processes can fill one folder.
"""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from skysift.core.files import check_writable, failing_to_write, removed_after, sync
from skysift.jobs.stamps import digest, file_digest

FOLDER = ".skysift"


class Record(NamedTuple):
    source: str
    """The input's absolute path."""
    stamp: str
    """Of the input, the model, the options and the format."""
    digest: str
    """Of the result as it was written."""


def read(result: Path) -> Record | None:
    """None if the result does not exist, or is not one of a job's."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        if result.is_file():
            return Record(**json.loads(_record_path(result).read_bytes()))
    return None


def lists(result: Path) -> bool:
    return read(result) is not None


def forget(result: Path) -> None:
    """Before something other than a job writes there."""
    with suppress(OSError):
        _record_path(result).unlink()


@contextmanager
def recording(result: Path, source: Path, stamp: str, note: Callable[[str], None]) -> Iterator[Path]:
    """Like `atomic_path`. The scratch file's name is fixed, so a rerun clears what a killed run left."""
    record_path = _record_path(result)
    with failing_to_write(result):
        check_writable(result)
        record_path.parent.mkdir(parents=True, exist_ok=True)
        with record_path.open("ab") as file:
            with suppress(OSError):  # some cluster file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            with removed_after(record_path.with_suffix(".part")) as scratch:
                yield scratch
                sync(scratch)
                record = Record(os.path.abspath(source), stamp, file_digest(scratch))  # noqa: PTH100
                _clear(result, record, note)
                file.truncate(0)
                file.write(json.dumps(record._asdict()).encode())
                file.flush()
                scratch.replace(result)


def _clear(result: Path, new: Record, note: Callable[[str], None]) -> None:
    """Only an untouched result of the same input is deleted. Anything else may be somebody's work."""
    if not result.exists():
        return
    old, content = read(result), file_digest(result)
    if content == new.digest or (old and (old.source, old.digest) == (new.source, content)):
        result.unlink()
        return
    kept = result.parent / FOLDER / "replaced" / content[:8] / result.name
    kept.parent.mkdir(parents=True, exist_ok=True)
    result.replace(kept)
    why = (
        "was not made by a folder run" if not old else "was edited" if old.digest != content else f"was of {old.source}"
    )
    note(f"the earlier {result} {why}, so it is kept as {kept}")


def _record_path(result: Path) -> Path:
    return result.parent / FOLDER / f"{digest(os.fsencode(result.name))}.record"  # names can be too long to extend
