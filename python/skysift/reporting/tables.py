"""Figures as columns of plain text."""

from __future__ import annotations

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[object]], decimals: int) -> str:
    """The first column is set to the left and the others to the right. None shows as a dash."""
    cells = [[format_cell(value, decimals) for value in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, others, widths)]) for name, *others in cells)


def format_cell(value: object, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}" if isinstance(value, float) else str(value)
