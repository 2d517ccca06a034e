"""Writing a folder of files whole or not at all, and never over anything."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from skysift.core.files import failing_to_write
from skysift.errors import OutputError

UNFINISHED = "unfinished.part"
"""Holds the files until all are written. It is not hidden, so that what a killed command leaves can be seen."""


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder, whose files move into `path` only if the block ends without error.

    What a killed command left in `path` is removed first.

    Raises:
        OutputError: `path` holds other files, is being written by another command, or cannot be written.
    """
    from filelock import FileLock, Timeout  # slow to load

    with failing_to_write(path), ExitStack() as cleanup:
        if not path.exists():
            cleanup.callback(_remove_if_empty, path)
        elif not path.is_dir() or any(e.name != UNFINISHED and not e.name.startswith(".") for e in path.iterdir()):
            raise OutputError(f"{path} already exists and is not an empty folder: name a new one")
        (path / UNFINISHED).mkdir(parents=True, exist_ok=True)
        lock, scratch = FileLock(path / UNFINISHED / "lock"), path / UNFINISHED / "files"
        try:
            lock.acquire(timeout=0)  # the system frees it when its holder dies
        except Timeout:
            raise OutputError(f"another command is writing to {path}") from None
        cleanup.callback(shutil.rmtree, path / UNFINISHED, ignore_errors=True)
        cleanup.callback(lock.release)
        for leftover in (scratch, *path.glob(f".{'?' * 8}.part")):  # the second kind is from version 0.1
            shutil.rmtree(leftover, ignore_errors=True)
        scratch.mkdir()
        yield scratch
        for entry in list(scratch.iterdir()):
            entry.rename(path / entry.name)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
