"""Detections as CSV, in which a class or file name stays text when a spreadsheet opens it."""

from __future__ import annotations

import codecs
import csv
import io
import re
from functools import lru_cache
from typing import BinaryIO

import numpy as np

from skysift.core.detections import Detections
from skysift.errors import OutputError
from skysift.io.features import DEGREE_DECIMALS, Columns, centres_of, columns_of, degrees_of

_BATCH = 4096
_PIXEL_COLUMNS = ("cx", "cy", "w", "h", "angle", "x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
# Also after a mark that a spreadsheet may take for the end of a cell. East Asian versions take full-width signs.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_VALUE = re.compile(
    rf"true|false|#.*|(?=.*\d)(?:[\d\s.,:/%$()+-]|(?<=\d)e|(?<![a-z]){_MONTH}|(?<![a-z])[ap]m$)+", re.IGNORECASE
)
"""What would become a truth value, an error, a number, a date or a time."""


class CsvWriter:
    def __init__(self, file: BinaryIO, image_name: str | None) -> None:
        self._file, self._image_name = file, image_name
        self._titles: list[str] = []

    def add(self, found: Detections) -> None:
        name = self._image_name or found.image_name
        for start in range(0, max(len(found), 1), _BATCH):
            columns, text = _columns(found[start : start + _BATCH], name), io.StringIO()
            table = csv.writer(text)
            if not self._titles:
                self._titles = list(columns)
                table.writerow(self._titles)
                if not "".join([name, *found.class_names]).isascii():
                    self._file.write(codecs.BOM_UTF8)  # or Excel assumes the system's code page
            if list(columns) != self._titles:
                raise OutputError(f"{name} needs other columns than the images before it: give it a file of its own")
            table.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))
            self._file.write(text.getvalue().encode(errors="backslashreplace"))

    def finish(self) -> None:
        pass


@lru_cache(1024)
def as_text(name: str) -> str:
    """`name`, with an apostrophe wherever a spreadsheet would otherwise see a formula or a value."""
    marked = _FORMULA.sub("'", name)
    return f"'{name}" if marked == name and _VALUE.fullmatch(name.strip()) else marked


def _columns(found: Detections, image_name: str) -> Columns:
    degrees = degrees_of(found)
    columns = {"image": np.full(len(found), as_text(image_name), object)} | columns_of(found, degrees)
    columns["class"] = np.array([as_text(name) for name in found.names], object)
    if degrees is not None:
        columns |= zip(("longitude", "latitude"), centres_of(degrees).round(DEGREE_DECIMALS).T, strict=True)
    boxes = found.boxes.astype(np.float64)
    pixels = np.hstack([boxes[:, :4].round(2), boxes[:, 4:].round(5), found.corners.reshape(-1, 8).round(2)])
    return columns | dict(zip(_PIXEL_COLUMNS, pixels.T, strict=True))
