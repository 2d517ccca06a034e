"""Writing the detections of one image, of several, or of one frame after another, in any format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from skysift.core.detections import Detections
from skysift.core.files import atomic_path
from skysift.errors import OptionError, OutputError, SkysiftError
from skysift.io import labels
from skysift.io.features import to_layer
from skysift.io.formats import check_holds_several, check_holds_video, extension_of, format_of
from skysift.io.geojson import to_geojson, write_geojson
from skysift.io.layers import Layer
from skysift.io.spreadsheet import write_csv

Add = Callable[[Detections], None]
PathLike = str | os.PathLike[str]

NOTEBOOK_SIDE = 1600
"""The longest side in pixels of a picture in a notebook."""


@contextmanager
def writing(path: PathLike, format: str | None = None, *, source: PathLike | None = None) -> Iterator[Add]:
    """Yields a function to call with each result. The file appears, whole, only if the block ends without error.

    Args:
        path: The file to write.
        format: A name in `skysift.io.formats.FORMATS`. By default, as the extension says.
        source: The video that the results come from. It gives its name and its frame rate, and is not overwritten.

    Raises:
        OptionError: The format is unknown, or holds one image and was given more.
        OutputError: The file cannot be written, or must not be replaced.
    """
    path, source = Path(path), None if source is None else Path(source)
    name = format or format_of(path)
    extension_of(name)
    check_replaceable(path, name, source)
    with atomic_path(path) as scratch, scratch.open("wb") as file, encoding(file, name, source, path) as add:

        def checked(found: Detections) -> None:
            images = [origin.image for origin in found.origins or [found.origin] if origin]
            _check_not_input(path, *images, found.zones and found.zones.path)
            add(found)

        yield checked


@contextmanager
def encoding(file: BinaryIO, name: str, source: Path | None = None, path: Path | None = None) -> Iterator[Add]:
    """Like `writing`, to an open file. `path` is the name that it will have, for formats that involve other files."""
    writer: AbstractContextManager[Add]
    if name == "mp4":
        from skysift.io.video import write_video  # PyAV and OpenCV are slow to load

        writer = write_video(file, source)
    elif name == "csv":
        writer = write_csv(file, source.name if source else None)
    else:
        writer = write_geojson(file) if name == "geojson" else _write_at_end(file, name, path)
    with writer as add:
        yield add
    file.flush()


def encode_layer(layer: Layer, name: str, path: Path | None = None, classes: tuple[str, ...] = ()) -> bytes:
    """The content of a map file in the format `name`. The order of `classes` picks their colours in KML."""
    from skysift.io import kml, ogr

    match name:
        case "geojson":
            return to_geojson(layer)
        case "gpkg":
            return ogr.to_geopackage(layer)
        case "shp":
            return ogr.to_shapefile(layer, path)
        case "kml":
            return kml.to_kml(layer, classes)
    raise OptionError(f"{name} does not hold {layer.name}: use geojson, gpkg, shp or kml")


def check_replaceable(path: Path, name: str, source: Path | None, layer_name: str = Layer.name) -> None:
    """Raises `OutputError` if writing the format `name` to `path` would destroy `source` or somebody's work."""
    _check_not_input(path, source)
    if name in ("gpkg", "shp"):
        from skysift.io import ogr

        if name == "gpkg":
            ogr.check_geopackage(path, layer_name)
        else:
            ogr.check_shapefile(path)


def notebook_picture(found: Detections) -> bytes | None:
    """A small JPEG of the boxes on their image, or None if there is no image to be read."""
    from skysift.reporting.picture import to_picture

    with suppress(SkysiftError):
        return to_picture(found, ".jpg", max_side=NOTEBOOK_SIDE)
    return None


@contextmanager
def _write_at_end(file: BinaryIO, name: str, path: Path | None) -> Iterator[Add]:
    """For the formats that cannot be appended to."""
    parts: list[Detections] = []

    def add(found: Detections) -> None:
        if parts and found.origin and found.origin.frame is not None:
            check_holds_video(name, "a video")
        if parts or found.origins:
            check_holds_several(name)
        parts.append(found)

    yield add
    if not parts:
        raise OptionError(f"there is no result to write as {name}")
    file.write(_encode(parts[0] if len(parts) == 1 else Detections.concatenate(parts), name, path))


def _encode(found: Detections, name: str, path: Path | None) -> bytes:
    match name:
        case "dota":
            return labels.to_dota(found)
        case "yolo-obb":
            return labels.to_yolo_obb(found)
        case "coco":
            return labels.to_coco(found)
        case "labelme":
            return labels.to_labelme(found, path.parent if path else None)
        case "png" | "jpg":
            from skysift.reporting.picture import to_picture

            return to_picture(found, extension_of(name))
        case "html":
            from skysift.io.page import to_page

            return to_page(found)
    return encode_layer(to_layer(found, degrees=name == "kml"), name, path, found.class_names)


def _check_not_input(path: Path, *sources: object) -> None:
    for source in sources:
        with suppress(OSError):  # either may not exist
            if isinstance(source, Path) and path.samefile(source):
                raise OutputError(f"{path} is an input, and will not be overwritten")
