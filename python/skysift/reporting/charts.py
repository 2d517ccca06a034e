"""Charts as image files. Importing this needs matplotlib, from the [train] extra."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


@contextmanager
def chart(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of that many inches, and save it. Text in it is literal: `$` starts no formula."""
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # names in other scripts show as empty boxes
        figure = Figure((width, height), dpi=120, layout="constrained")
        yield figure
        figure.savefig(path)
