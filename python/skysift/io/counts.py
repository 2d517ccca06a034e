"""The table of counts by zone and class."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from skysift.analysis.zones import WHOLE_IMAGE
from skysift.core.files import check_writable, write_atomically
from skysift.errors import OptionError
from skysift.io.spreadsheet import csv_lines

CSV_SUFFIXES = (".csv", ".txt", "")


def check_counts_file(path: Path) -> None:
    """Raises `OptionError` if the name promises another format than CSV, and `OutputError` if it cannot be written."""
    if path.suffix.lower() not in CSV_SUFFIXES:
        raise OptionError(f"counts are written as CSV: name the file {path.with_suffix('.csv')}")
    check_writable(path)


def write_counts(
    path: str | os.PathLike[str],
    counts: Mapping[tuple[str, str], int],
    zones: Sequence[str] | None,
    classes: Sequence[str],
) -> None:
    """Write CSV with the columns `zone`, `class` and `count`: a row for every zone and class, even a count of 0.

    Args:
        path: The file to write.
        counts: Objects by zone and class.
        zones: The zones' names, or None for one zone called `all`.
        classes: The classes that were looked for.

    Raises:
        OutputError: The file cannot be written.
    """
    pairs = [(zone, name) for zone in zones or [WHOLE_IMAGE] for name in classes]
    columns = dict(zip(("zone", "class"), np.array(pairs, object).reshape(-1, 2).T, strict=True))
    columns["count"] = np.array([counts.get(pair, 0) for pair in pairs], int)
    write_atomically(Path(path), b"".join(csv_lines(columns)))
