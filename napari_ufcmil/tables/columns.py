"""A table's header, and its rows by the role of each column."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import UfcmilError, some_of
from ..base.text import plain
from .csv_file import from_text
from .placeholders import placeholders_in
from .spelling import letters
from .spreadsheet import Rows, readings

# Each role's headings, in order of preference.
Headings = Mapping[str, tuple[str, ...]]

_MOST_ROWS_ABOVE = 1000


@dataclass(frozen=True)
class Record:
    """One row's values by role. `places` names the file and row that each of them came from.

    `missing` has the roles whose cells are empty, or hold a placeholder.
    """

    number: int
    values: dict[str, str]
    places: dict[str, str]
    missing: frozenset[str]


@dataclass(frozen=True)
class Table:
    """A table, with the index of each role's column."""

    path: Path
    header: list[str]
    columns: dict[str, int]
    body: Rows
    encoding_assumed: bool

    def by_role(self, cells: list[str]) -> dict[str, str]:
        """Return a row's cells by role. Cells that a short row lacks are empty."""
        return {role: cells[at] if at < len(cells) else "" for role, at in self.columns.items()}

    def records(self, classes: Collection[str] = ()) -> Iterator[Record]:
        """The rows below the header. A label among `classes` is never taken for a placeholder."""
        body = [(number, cells) for number, cells in self.body if cells != self.header]
        if not body:
            raise UfcmilError(f"{self.path}: has no rows below its header. Add one per slide.")
        rows = [self.by_role(cells) for _, cells in body]
        placeholders = {
            role: placeholders_in(role, (row[role] for row in rows)) for role in self.columns
        }
        if labels := placeholders.get("label"):
            known = set(map(plain, classes))
            placeholders["label"] = {each for each in labels if plain(from_text(each)) not in known}
        for (number, cells), values in zip(body, rows, strict=True):
            where = f"{self.path}, row {number}"
            if any(cells[len(self.header) :]):
                raise UfcmilError(
                    f"{where}: has more cells than the header. "
                    "Put quotes around values with a delimiter."
                )
            missing = frozenset(role for role in values if values[role] in placeholders[role])
            yield Record(number, values, dict.fromkeys(values, where), missing)

    def __str__(self) -> str:
        return ", ".join(f"{role} from “{self.header[at]}”" for role, at in self.columns.items())


def find_table(path: Path, headings: Headings, *needed: str) -> Table | None:
    """The file's table whose header has the needed roles, if it has one."""
    found = {}
    for rows, sheet, assumed in readings(path):
        for position, (_, cells) in enumerate(rows[:_MOST_ROWS_ABOVE]):
            columns = _find_columns(path, cells, headings)
            if set(needed) <= set(columns):
                found[sheet] = Table(path, cells, columns, rows[position + 1 :], assumed)
                break
        if "" in found:
            break
    if len(found) > 1:
        raise UfcmilError(
            f"{path}: the sheets {some_of(list(found))} each hold such a table. "
            "Join them into one, or hide all but the one to use."
        )
    return next(iter(found.values()), None)


def _find_columns(path: Path, header: list[str], headings: Headings) -> dict[str, int]:
    titles = [letters(cell) for cell in header]
    columns = {}
    for role, names in headings.items():
        if name := next((name for name in names if letters(name) in titles), None):
            if titles.count(letters(name)) > 1:
                raise UfcmilError(f"{path}: two columns are headed {name}. Rename one.")
            columns[role] = titles.index(letters(name))
    return columns
