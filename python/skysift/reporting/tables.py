"""Figures as columns of plain text."""

from __future__ import annotations

import io
from collections.abc import Sequence

_UNLIMITED_WIDTH = 10_000  # characters: a table is never squeezed, so that it is the same in a terminal and in a file


def format_table(rows: Sequence[Sequence[object]], decimals: int) -> str:
    """The first column is set to the left and the others to the right. Names stay text, whatever they hold."""
    from rich.console import Console  # slow to load
    from rich.table import Column, Table

    columns = (Column(justify="right" if index else "left") for index in range(len(rows[0])))
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        table.add_row(*(format_cell(value, decimals) for value in row))
    text = io.StringIO()
    plain = {"color_system": None, "markup": False, "emoji": False, "force_terminal": False, "force_jupyter": False}
    Console(file=text, width=_UNLIMITED_WIDTH, **plain).print(table)  # type: ignore[arg-type]
    return text.getvalue().rstrip("\n")


def format_cell(value: object, decimals: int) -> str:
    """A float to that many decimals, None as a dash, and anything else as it prints."""
    return "-" if value is None else f"{value:.{decimals}f}" if isinstance(value, float) else str(value)
