"""Sets that come packed, unpacked once into the user's cache, where a later run finds them again."""

from __future__ import annotations

import hashlib
import shutil
import zipfile
import zlib
from pathlib import Path

import platformdirs

from skysift.core.files import failing_to_write, write_atomically
from skysift.errors import InputError

MAX_EXPANSION = 100
"""An archive may unpack to this many times its size, or to `SMALL_BYTES`. Images hardly compress."""
SMALL_BYTES = 1 << 30


def _cached(content: bytes) -> Path:
    return platformdirs.user_cache_path("skysift") / "sets" / hashlib.sha256(content).hexdigest()[:16]


def unzipped(archive: Path) -> Path:
    """The folder that holds a zip file's content.

    Raises:
        InputError: The archive is damaged, encrypted, or expands past `MAX_EXPANSION`.
        OutputError: The cache cannot be written.
    """
    from filelock import FileLock

    try:
        with zipfile.ZipFile(archive) as packed:
            members = [(member.filename, member.CRC, member.file_size) for member in packed.infolist()]
            size = sum(member[2] for member in members)
            if size > max(SMALL_BYTES, MAX_EXPANSION * archive.stat().st_size):
                raise InputError(f"{archive} would unpack to {size / 1e9:.1f} GB: unpack it yourself if that is right")
            folder = _cached(repr(members).encode())
            scratch = folder.with_suffix(".part")
            with failing_to_write(folder):
                folder.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(folder.with_suffix(".lock")):
                    if not folder.is_dir():
                        try:
                            scratch.mkdir(exist_ok=True)
                            packed.extractall(scratch)  # this keeps every member inside, and makes no links
                            scratch.rename(folder)
                        finally:
                            shutil.rmtree(scratch, ignore_errors=True)
            return folder
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise InputError(f"cannot unpack {archive}: {error}") from error


def stored(content: bytes, name: str) -> Path:
    """A file with that name and content."""
    if not (path := _cached(content) / name).is_file():
        write_atomically(path, content)
    return path
