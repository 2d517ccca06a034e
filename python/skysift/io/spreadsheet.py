"""CSV in which a class, zone or file name stays text when a spreadsheet opens it."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import BinaryIO

import numpy as np

from skysift.core.detections import Detections
from skysift.errors import OutputError
from skysift.io.features import as_unicode, attributes
from skysift.io.layers import Columns, cells

_BATCH = 4096  # rows that are Python objects at one time
_PIXEL_COLUMNS = ("cx", "cy", "w", "h", "angle", "x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
# Also after a mark that a spreadsheet may take for the end of a cell. East Asian versions take full-width signs.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_VALUE = re.compile(
    rf"true|false|#.*|(?=.*\d)(?:[\d\s.,:/%$()+-]|(?<=\d)e|(?<![a-z]){_MONTH}|(?<![a-z])[ap]m$)+", re.IGNORECASE
)
"""What would become a truth value, an error, a number, a date or a time."""
_ZONE_NUMBER = re.compile(r"[1-9][0-9]{0,8}")


@contextmanager
def write_csv(file: BinaryIO, image_name: str | None = None) -> Iterator[Callable[[Detections], None]]:
    """Yields a function that appends a result's rows to `file`. `image_name` replaces each image's own name."""
    titles: list[str] = []
    empty: Columns = {}  # a result with no rows does not settle the columns: it may lack the extra ones

    def add(found: Detections) -> None:
        nonlocal titles, empty
        columns = _columns(found, image_name)
        if not len(found):
            empty = columns
            return
        if titles and list(columns) != titles:
            raise OutputError(f"{found.image_name} needs other columns than the images before it: write it apart")
        later_names = [*found.class_names, *(found.zones.names if found.zones else ())]
        file.writelines(csv_lines(columns, header=not titles, later_names=later_names))
        titles = list(columns)

    yield add
    if empty and not titles:
        file.writelines(csv_lines(empty))


def csv_lines(columns: Columns, header: bool = True, later_names: Iterable[str] = ()) -> Iterator[bytes]:
    """Any table as UTF-8, some rows at a time, with NaN as an empty cell.

    The header has a byte order mark only if the table's text or `later_names` is not ASCII: Excel then needs one.
    """
    texts = {title: column for title, column in columns.items() if column.dtype.kind in "OU"}
    if header:
        names = {*columns, *later_names}.union(*(column.tolist() for column in texts.values()))
        yield codecs.BOM_UTF8 * (not all(str(name).isascii() for name in names)) + _encode([map(as_text, columns)])
    for start in range(0, max(map(len, columns.values())), _BATCH):
        batch = {title: cells(column[start : start + _BATCH]) for title, column in columns.items()}
        for title in texts:
            batch[title] = [cell and as_text(str(cell), title == "zone") for cell in batch[title]]
        yield _encode(zip(*batch.values(), strict=True))


@lru_cache(1024)
def as_text(name: str, is_zone: bool = False) -> str:
    """`name`, with an apostrophe wherever a spreadsheet would see a formula or a value. A zone's number stays one."""
    marked = _FORMULA.sub("'", name)
    is_value = _VALUE.fullmatch(name.strip()) and not (is_zone and _ZONE_NUMBER.fullmatch(name))
    return f"'{name}" if marked == name and is_value else marked


def _encode(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def _columns(found: Detections, image_name: str | None) -> Columns:
    images = found.map_images(lambda part: np.full(len(part), as_unicode(image_name or part.image_name), object))
    boxes = found.boxes.astype(np.float64)
    pixels = np.hstack([boxes[:, :4].round(2), boxes[:, 4:].round(5), found.corners.reshape(-1, 8).round(2)])
    return {"image": images} | attributes(found, centres=True) | dict(zip(_PIXEL_COLUMNS, pixels.T, strict=True))
