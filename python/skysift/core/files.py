"""Writing files whole or not at all."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skysift.errors import OutputError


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
    with failing_to_write(path), removed_after(path.with_name(f".{uuid.uuid4().hex[:12]}.part")) as scratch:
        check_writable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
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
