"""Reads a CSV, TSV or xlsx file as rows of text."""

import csv
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from ..base import limits
from ..base.errors import UfcmilError
from ..base.text import decode_text, read_bytes

# (row number as a spreadsheet shows it, cells)
Rows = list[tuple[int, list[str]]]

# File signatures, since exports often have the wrong suffix.
_XLSX, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))


class SheetRows(NamedTuple):
    """The rows of a worksheet, which has a name, or of a text file split at one delimiter."""

    rows: Rows
    name: str = ""


def candidate_sheets(path: Path) -> Iterator[SheetRows]:
    """Yield each visible worksheet, or the text split at each possible delimiter.

    The caller chooses the one in which it finds its header.
    """
    data = read_bytes(path, limits.TABLE_BYTES)
    if data.startswith(_XLSX):
        yield from _read_workbook(path, data)
        return
    if data.startswith(_OLD_EXCEL):
        raise UfcmilError(
            f"{path}: not a text table or an xlsx file. Save it as CSV (UTF-8) or xlsx."
        )
    text, failure = decode_text(path, data), None
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = _clean_rows(path, ((reader.line_num, row) for row in reader))
        except csv.Error as error:
            failure = error
        else:
            yield SheetRows(rows)
    if failure:
        raise UfcmilError(f"{path}: not a readable table ({failure}). Save it as CSV or xlsx.")


def _read_workbook(path: Path, data: bytes) -> list[SheetRows]:
    import openpyxl  # it would slow the viewer's start

    try:
        with ZipFile(io.BytesIO(data)) as archive:
            if sum(each.file_size for each in archive.infolist()) > 4 * limits.TABLE_BYTES:
                raise _too_large(path)
        with warnings.catch_warnings(action="ignore"):  # about unsupported styles and extensions
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = []
            for sheet in workbook.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs state too few rows
                    rows = enumerate(sheet.iter_rows(values_only=True), 1)
                    sheets.append(SheetRows(_clean_rows(path, rows), sheet.title))
            return sheets
    except UfcmilError:
        raise
    except Exception as error:  # openpyxl passes on zip and XML errors of many kinds
        raise UfcmilError(f"{path}: not a readable xlsx file. Save it again, or as CSV.") from error


def _clean_rows(path: Path, rows: Iterable[tuple[int, Sequence[object]]]) -> Rows:
    """Convert rows to text, and remove empty rows, outer spaces and invisible characters."""
    kept, cells = [], 0
    for number, row in rows:
        if number > 4 * limits.TABLE_ROWS or (cells := cells + len(row)) > limits.TABLE_CELLS:
            raise _too_large(path)
        texts = ["" if cell is None else str(cell).translate(_INVISIBLE).strip() for cell in row]
        if any(texts):
            kept.append((number, texts))
        if len(kept) > limits.TABLE_ROWS:
            raise _too_large(path)
    return kept


def _too_large(path: Path) -> UfcmilError:
    return UfcmilError(
        f"{path}: is over the limit of {limits.TABLE_ROWS:,} rows, {limits.TABLE_CELLS:,} cells "
        f"or {limits.TABLE_BYTES / 1e6:.0f} MB. Save only the rows and columns that are needed."
    )
