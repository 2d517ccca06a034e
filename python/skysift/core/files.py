"""Writing files whole or not at all."""

from __future__ import annotations

import os
import platform
import re
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from skysift.errors import OutputError

ABANDONED_SECONDS = 24 * 3600
"""Another machine's scratch file that has not been written for this long has lost its writer."""
_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_SCRATCH = re.compile(r"\.[0-9a-f]{12}(?:\.(?P<host>[0-9a-f]{8})\.(?P<process>[0-9]{1,9}))?\.part")


@contextmanager
def failing_to_write(place: object) -> Iterator[None]:
    """Turns the system's errors into one that names `place`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {place}: {error.strerror or error}") from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which replaces `path` only if the block ends without error."""
    name = f".{uuid.uuid4().hex[:12]}.{_HOST}.{os.getpid()}.part"
    with failing_to_write(path), removed_after(path.with_name(name)) as scratch:
        check_writable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path.parent.absolute())
        yield scratch
        sync(scratch)
        scratch.replace(path)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def check_writable(path: Path) -> None:
    """What can be told before the work is done. Renaming over a device, such as /dev/null, would destroy it."""
    with failing_to_write(path):
        if path.exists() and not path.is_file():
            raise OSError("it is not an ordinary file")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise OSError(f"{folder} is not a folder that can be written to")


@contextmanager
def removed_after(path: Path) -> Iterator[Path]:
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


def sync(path: Path) -> None:
    with path.open("rb+") as written:
        os.fsync(written.fileno())


@lru_cache(maxsize=1024)
def _remove_abandoned(folder: Path) -> None:
    """Removes the scratch files of writers that were killed. Once for a folder, since it may hold many files."""
    with suppress(OSError):
        for match in filter(None, map(_SCRATCH.fullmatch, os.listdir(folder))):  # noqa: PTH208 - text is far quicker
            scratch = folder / match[0]
            with suppress(OSError):
                if match["host"] == _HOST and os.name == "posix":
                    is_abandoned = not _is_running(int(match["process"]))
                else:
                    is_abandoned = time.time() - scratch.stat().st_mtime > ABANDONED_SECONDS
                if is_abandoned:
                    scratch.unlink()


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)  # signal 0 sends nothing
    except ProcessLookupError:
        return False
    return True
