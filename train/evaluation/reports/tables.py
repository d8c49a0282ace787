"""A table of metrics, which can be shown on a page or in a terminal, or saved as CSV."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from napari_ufcmil.tables.csv_file import write_csv


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float | None
    interval: Sequence[float] | None = None


class PValue(float):
    """A p-value, which is shown as <0.001 when it is that small."""


Cell = str | int | float | Estimate | None


@dataclass(frozen=True)
class ReportTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    @property
    def shown(self) -> list[list[str]]:
        """The header, then the rows, rounded; without the columns that are empty."""
        columns = (
            [title, *map(_shown, cells)]
            for title, *cells in zip(self.header, *self.rows, strict=True)
        )
        filled = [column for column in columns if set(column[1:]) != {_ABSENT}]
        return [list(row) for row in zip(*filled, strict=True)]

    def as_markdown(self) -> str:
        header, *rows = self.shown
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = (header, ["-" * width for width in widths], *rows)
        grid = (f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        return "\n".join([self.title, *grid])

    def save(self, path: Path) -> None:
        """Save the table unrounded, with a column for each end of an interval."""
        header, columns = [], []
        for title, *cells in zip(self.header, *self.rows, strict=True):
            if any(isinstance(cell, Estimate) for cell in cells):
                header += [title, f"{title}, low", f"{title}, high"]
                columns += list(zip(*map(_ends, cells), strict=True))
            else:
                header.append(title)
                columns.append(tuple(map(_defined, cells)))
        write_csv(path, header, zip(*columns, strict=True))


_ABSENT = "–"


def _defined(cell: Cell) -> Cell:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _ends(cell: Cell) -> tuple[Cell, ...]:
    value, interval = cell if isinstance(cell, Estimate) else (cell, None)
    return tuple(map(_defined, (value, *(interval or (None, None)))))


def _shown(cell: Cell) -> str:
    if isinstance(cell, Estimate):
        value, low, high = map(_shown, _ends(cell))
        return value if _ABSENT in (value, low) else f"{value} ({low} to {high})"
    if _defined(cell) is None:
        return _ABSENT
    if isinstance(cell, PValue) and cell < 0.001:
        return "<0.001"
    return f"{round(cell, 3) + 0.0:.3f}" if isinstance(cell, float) else str(cell)
