"""The table of counts by zone and class."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from skysift.analysis.zones import WHOLE_IMAGE
from skysift.core.files import write_atomically
from skysift.io.spreadsheet import as_text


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
    text = io.StringIO()
    rows = [(as_text(z), as_text(c), counts.get((z, c), 0)) for z in zones or [WHOLE_IMAGE] for c in classes]
    csv.writer(text).writerows([("zone", "class", "count"), *rows])
    table = text.getvalue()
    write_atomically(Path(path), table.encode("ascii" if table.isascii() else "utf-8-sig", "backslashreplace"))
