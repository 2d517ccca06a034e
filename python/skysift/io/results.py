"""Writing the detections of an image, or of one frame after another, in any format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from skysift.core.detections import Detections
from skysift.core.files import atomic_path
from skysift.errors import OptionError, OutputError
from skysift.io import labels
from skysift.io.formats import FOR_VIDEO, check_holds_video, extension_of, format_of
from skysift.io.geojson import GeoJsonWriter
from skysift.io.spreadsheet import CsvWriter

Add = Callable[[Detections], None]
PathLike = str | os.PathLike[str]


@contextmanager
def writing(path: PathLike, format: str | None = None, *, source: PathLike | None = None) -> Iterator[Add]:
    """Yields a function to call with each result. The file appears, whole, only if the block ends without error.

    `source` is the video that the results come from: it gives its name and its frame rate, and is not overwritten.
    """
    path, source = Path(path), None if source is None else Path(source)
    name = format or format_of(path)
    extension_of(name)
    check_replaceable(path, name, source)
    with atomic_path(path) as scratch, scratch.open("wb") as file, encoding(file, name, source) as add:

        def checked(found: Detections) -> None:
            _check_not_input(path, found.origin.image if found.origin else None)
            add(found)

        yield checked


def check_replaceable(path: Path, name: str, source: Path | None) -> None:
    _check_not_input(path, source)
    if name == "gpkg":
        from skysift.io import geopackage

        geopackage.check_replaceable(path)


@contextmanager
def encoding(file: BinaryIO, name: str, source: Path | None) -> Iterator[Add]:
    """Like `writing`, to a file that is open."""
    if name == "mp4":
        from skysift.io.video import write_video  # PyAV and OpenCV are slow to load

        with write_video(file, source) as add:
            yield add
    else:
        writer = _writer(file, name, source)
        yield writer.add
        writer.finish()
    file.flush()


def _writer(file: BinaryIO, name: str, source: Path | None) -> GeoJsonWriter | CsvWriter | _OneImageWriter:
    if name not in FOR_VIDEO:
        return _OneImageWriter(file, name)
    return GeoJsonWriter(file) if name == "geojson" else CsvWriter(file, source.name if source else None)


class _OneImageWriter:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name, self._written = file, name, False

    def add(self, found: Detections) -> None:
        if self._written:
            check_holds_video(self._name, "several")
        self._file.write(_encode(found, self._name))
        self._written = True

    def finish(self) -> None:
        if not self._written:
            raise OptionError(f"there is no result to write as {self._name}")


def _encode(found: Detections, name: str) -> bytes:
    if name == "gpkg":
        from skysift.io.geopackage import to_geopackage

        return to_geopackage(found)
    if name in ("png", "jpg"):
        from skysift.reporting.picture import to_picture

        return to_picture(found, extension_of(name))
    return {"dota": labels.to_dota, "yolo-obb": labels.to_yolo_obb, "coco": labels.to_coco}[name](found)


def _check_not_input(path: Path, source: object) -> None:
    if isinstance(source, Path) and os.path.exists(source) and os.path.exists(path) and path.samefile(source):  # noqa: PTH110
        raise OutputError(f"{path} is an input, and will not be overwritten")
