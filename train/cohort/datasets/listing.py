"""The result of reading a dataset, and the helpers that the datasets' readers share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.text import normalise_name
from napari_ufcmil.tables.columns import find_table
from napari_ufcmil.tables.spreadsheet import Rows

from ..options import AnnotationOptions


@dataclass(frozen=True)
class DatasetTable:
    """A dataset's label table as `rows` by heading, with its negative class and annotations."""

    rows: list[dict[str, str]]
    negative: str = "none"
    masks: AnnotationOptions = field(default_factory=AnnotationOptions)


def find_single(folder: Path, name: str, dataset: str) -> Path:
    """Find the only file or folder, at any depth, that matches the pattern `name`."""
    found = sorted(folder.rglob(name))
    if len(found) != 1:
        cause = f"holds both {found[0]} and {found[1]}" if found else f"holds no {name}"
        raise UfcmilError(
            f"{folder}: {cause}. Give --data the folder of one copy of {dataset}, unpacked."
        )
    return found[0]


def require_columns(path: Path, *headings: str) -> Rows:
    """Return those columns of each row below the header, and raise if there is no header."""
    if (rows := find_columns(path, headings)) is None:
        raise UfcmilError(
            f"{path}: no header row has the columns {', '.join(headings)}. "
            "Use the dataset's own table, unchanged."
        )
    return rows


def find_columns(path: Path, headings: Sequence[str]) -> Rows | None:
    """Return those columns of each row below the header, or None if no row has these headings."""
    table = find_table(path, {heading: (heading,) for heading in headings}, *headings)
    if table is None:
        return None
    return [(number, list(table.by_role(cells).values())) for number, cells in table.body]


def label_of(path: Path, number: int, text: str, labels: dict[str, str]) -> str:
    """Translate the `text` in row `number` of a dataset's table by `labels`."""
    if normalise_name(text) not in labels:
        raise UfcmilError(
            f"{path}, row {number}: “{text}” is none of {', '.join(labels)}. "
            "Use the dataset's own table, unchanged."
        )
    return labels[normalise_name(text)]
