"""One input's boxes, kept exactly between the steps of a run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from skysift.core.detections import Detections
from skysift.errors import InputError
from skysift.io.results import Add

FORMAT = "kept"


class _Boxes(msgspec.Struct):
    boxes: list[tuple[float, float, float, float, float]]
    scores: list[float]
    class_ids: list[int]
    class_names: tuple[str, ...]
    columns: dict[str, list[str]]


@contextmanager
def encoding(file: BinaryIO) -> Iterator[Add]:
    def add(found: Detections) -> None:
        arrays = found.boxes.tolist(), found.scores.tolist(), found.class_ids.tolist()
        columns = {name: column.tolist() for name, column in found.columns.items()}
        file.write(msgspec.msgpack.encode(_Boxes(*arrays, found.class_names, columns)))

    yield add


def read(path: Path) -> Detections:
    """Raises `InputError` if the file is missing or damaged."""
    try:
        kept = msgspec.msgpack.decode(path.read_bytes(), type=_Boxes)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"the boxes that were kept in {path} cannot be read: run again with --redo") from error
    arrays = np.reshape(kept.boxes, (-1, 5)), np.array(kept.scores, np.float32), np.array(kept.class_ids, np.int64)
    columns = {name: np.array(column, object) for name, column in kept.columns.items()}
    return Detections(*arrays, kept.class_names, columns=columns)
