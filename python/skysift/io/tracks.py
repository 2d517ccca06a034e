"""Writing tracks: as rows for each frame, as a line for each object, or drawn on the video."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from skysift.analysis.tracking.counts import TrackCounts
from skysift.analysis.tracking.paths import TrackPaths
from skysift.core.boxes import bounds
from skysift.core.detections import Detections
from skysift.core.files import atomic_path, failing_to_write
from skysift.errors import OptionError
from skysift.io.formats import formats_ending
from skysift.io.layers import Layer
from skysift.io.results import Add, PathLike, check_replaceable, encode_layer
from skysift.io.spreadsheet import write_csv

TRACK_FORMATS = ("csv", "geojson", "gpkg", "mot", "mp4")
LAYER_NAME = "tracks"


def track_format(path: Path) -> str:
    """The format that a file's name asks for. Raises `OptionError` if it is none that holds tracks."""
    names = ["mot"] if path.suffix.lower() in (".txt", ".mot") else formats_ending(path)
    if not names or names[0] not in TRACK_FORMATS:
        raise OptionError(f"{path} cannot hold tracks: end its name in .csv, .geojson, .gpkg, .txt (MOT) or .mp4")
    return names[0]


@contextmanager
def writing_tracks(
    path: PathLike, format: str | None = None, *, source: PathLike | None = None, counts: TrackCounts | None = None
) -> Iterator[Add]:
    """Yields a function to call with each result of `Detector.track`. The file appears, whole, when the block ends.

    Args:
        path: The file to write.
        format: One of `TRACK_FORMATS`. By default, as the extension says.
        source: The video that the tracks come from. It gives its name and frame rate, and is not overwritten.
        counts: For mp4, the counts, lines and zones to show. Add each result to it first. By default, the totals.

    Raises:
        OptionError: The format does not hold tracks, or a result has none.
        OutputError: The file cannot be written, or must not be replaced.
    """
    path, source = Path(path), None if source is None else Path(source)
    name = format or track_format(path)
    check_replaceable(path, name, source, LAYER_NAME)
    with atomic_path(path) as scratch, scratch.open("wb") as file, encoding_tracks(file, name, source, counts) as add:
        yield failing_to_write(path)(add)  # or the error would name whichever file was opened last


@contextmanager
def encoding_tracks(
    file: BinaryIO, name: str, source: Path | None = None, counts: TrackCounts | None = None
) -> Iterator[Add]:
    """Like `writing_tracks`, to an open file."""
    writer: AbstractContextManager[Add]
    match name:
        case "csv":
            writer = write_csv(file, source.name if source else None)
        case "geojson" | "gpkg":
            writer = _write_lines(file, name)
        case "mot":
            writer = _write_mot(file)
        case "mp4":
            writer = _write_video(file, source, counts)
        case _:
            raise OptionError(f"{name} does not hold tracks: use {', '.join(TRACK_FORMATS)}")
    with writer as add:

        def checked(found: Detections) -> None:
            if found.track_ids is None or found.origin is None:
                raise OptionError("only the results of Detector.track can be written as tracks")
            add(found)

        yield checked
    file.flush()


@contextmanager
def _write_lines(file: BinaryIO, name: str) -> Iterator[Add]:
    paths = TrackPaths()
    yield paths.add
    file.write(encode_layer(Layer(*paths.finish(), name=LAYER_NAME), name))


@contextmanager
def _write_mot(file: BinaryIO) -> Iterator[Add]:
    """MOTChallenge's rows: frame, id, left, top, width, height, score, and -1 three times. All count from 1."""

    def add(found: Detections) -> None:
        assert found.origin is not None
        extent, frames = bounds(found.boxes), np.full(len(found), (found.origin.frame or 0) + 1)
        rows = [frames, found.columns["track_ids"], extent[:, :2] + 1, extent[:, 2:] - extent[:, :2], found.scores]
        np.savetxt(file, np.column_stack(rows), "%d,%d,%.2f,%.2f,%.2f,%.2f,%.4f,-1,-1,-1")

    yield add


@contextmanager
def _write_video(file: BinaryIO, source: Path | None, counts: TrackCounts | None) -> Iterator[Add]:
    from skysift.io.video import VideoWriter, frame_rate  # PyAV is slow to load
    from skysift.reporting.tracks import TrackPainter

    painter = TrackPainter(counts)
    with closing(VideoWriter(file, frame_rate(source))) as writer:
        yield lambda found: writer.add(painter.paint(found), found.origin.time if found.origin else None)
        writer.finish()
