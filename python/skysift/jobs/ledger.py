"""A record of how each result was made, in a hidden folder beside it.

A result is replaced in three steps: the old one goes, the record is written, and the new one is renamed into place.
So wherever a process dies, a result that exists is whole, and its record is about it. Each result has its own
record and lock, so any number of processes can fill one folder.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from skysift.core.files import check_writable, failing_to_write, removed_after, sync
from skysift.jobs.stamps import Input, digest, file_digest, identity_of

FOLDER = ".skysift"


class Record(msgspec.Struct, frozen=True):
    source: str
    """The input's absolute path, or its URL."""
    stamp: str
    """Of the input, the model, the options and the format."""
    digest: str
    """Of the result as it was written."""


def read(result: Path) -> Record | None:
    """None if the result does not exist, or is not one of a job's."""
    with suppress(OSError, ValueError, TypeError, RecursionError, msgspec.DecodeError):
        if result.is_file():
            return msgspec.convert(json.loads(_record_path(result).read_bytes()), Record)
    return None


def lists(result: Path) -> bool:
    return read(result) is not None


def forget(result: Path) -> None:
    """Before something other than a job writes there."""
    with suppress(OSError):
        _record_path(result).unlink()


@contextmanager
def recording(result: Path, source: Input, stamp: str, note: Callable[[str], None]) -> Iterator[Path]:
    """Like `atomic_path`. The scratch file's name is fixed, so a rerun clears what a killed run left."""
    record_path = _record_path(result)
    with failing_to_write(result):
        check_writable(result)
        record_path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(record_path), removed_after(record_path.with_suffix(".part")) as scratch:
            yield scratch
            sync(scratch)
            record = Record(identity_of(source), stamp, file_digest(scratch))
            _clear(result, record, note)
            # Not msgspec's encoder, which refuses a file name that is not UTF-8.
            record_path.write_text(json.dumps(msgspec.structs.asdict(record)))
            scratch.replace(result)


@contextmanager
def _locked(record_path: Path) -> Iterator[None]:
    from filelock import FileLock  # slow to load

    lock = FileLock(record_path.with_suffix(".lock"), thread_local=False)  # results are put in place by other threads
    with suppress(OSError, NotImplementedError):  # some cluster file systems have no locks
        lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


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
