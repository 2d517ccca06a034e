"""Short digests of what a result is made from: the input, the model and the options."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from skysift import __version__
from skysift.imagery.sidecars import sidecars
from skysift.pipeline.options import Options
from skysift.zoo import catalog

WHOLE_LIMIT = 4 << 20
"""Bytes. A larger input is known by its size, its time and its two ends, so that resuming does not read it all."""

Input = Path | str
"""A file, or a URL."""


def identity_of(source: Input) -> str:
    """An absolute path, in which links keep their own names; or a URL without any password or signed query."""
    if isinstance(source, Path):
        return os.path.abspath(source)  # noqa: PTH100
    url = urlsplit(source)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def file_digest(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()[:32]


def files_of(source: Input) -> list[Path]:
    """An input, the files beside it that say where it lies, and those that a VRT takes its pixels from."""
    if isinstance(source, str):
        return []
    files = [source]
    if source.suffix.lower() == ".vrt":
        from skysift.imagery import vrt  # GDAL is slow to load

        files += vrt.sources(source)
    return [*files, *sidecars(source)]


def input_stamp(source: Input) -> str:
    """The same for a copy in another folder, as long as large files keep their times. A URL is known by its text."""
    if isinstance(source, str):
        return digest(os.fsencode(source))
    return digest(json.dumps([(file.name, _content_stamp(file)) for file in files_of(source)]).encode())


def _content_stamp(path: Path) -> str:
    try:
        status = path.stat()
        if not status.st_size:  # as for a named pipe, which would wait
            return "empty"
        with path.open("rb") as file:
            if status.st_size <= WHOLE_LIMIT:
                return digest(file.read())
            start = file.read(WHOLE_LIMIT // 8)
            file.seek(-WHOLE_LIMIT // 8, os.SEEK_END)
            return f"{status.st_size} {status.st_mtime_ns} {digest(start + file.read())}"
    except OSError:
        return "unreadable"  # which the reader will report


def model_files(model: str | os.PathLike[str] | None) -> list[Path]:
    path = catalog.locate(model)
    names = catalog.WEIGHTS_FILE, catalog.FLOAT_FILE, catalog.INT8_FILE
    return [file for file in (path, *(path / name for name in names)) if file.is_file()]


def model_stamp(files: Iterable[Path]) -> str:
    """Of a model's files, and of the skysift that runs them."""
    return digest(json.dumps([__version__, list(map(file_digest, files))]).encode())


def method_stamp(backend: str, precision: str | None, model: Iterable[Path], options: Options) -> str:
    """Of all that can change a result besides its input: not the threads or the device."""
    zones = options.zones and [options.zones.names, str(options.zones.crs), [s.wkb_hex for s in options.zones.shapes]]
    elevation = options.elevation and input_stamp(Path(options.elevation))
    deciding = vars(options) | {"zones": zones, "elevation": elevation}
    return digest(json.dumps([model_stamp(model), backend, precision, deciding], sort_keys=True).encode())
