"""Writing a folder of files whole or not at all, and never over anything."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skysift.errors import OutputError


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files move into `path` only if the block ends without error."""
    existed, scratch = True, None
    try:
        existed = path.exists()
        if existed and (not path.is_dir() or any(not entry.name.startswith(".") for entry in path.iterdir())):
            raise OutputError(f"{path} already exists and is not an empty folder: name a new one")
        path.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".", suffix=".part", dir=path))
        yield scratch
        for entry in list(scratch.iterdir()):
            entry.rename(path / entry.name)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if scratch is not None:
            shutil.rmtree(scratch, ignore_errors=True)
        if not existed:
            with suppress(OSError):  # it goes only if it is still empty
                path.rmdir()
