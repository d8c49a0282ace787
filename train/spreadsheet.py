"""A table file as rows of text, however it was saved."""

import codecs
import csv
import io
from collections.abc import Iterator
from pathlib import Path

import openpyxl

from napari_ufcmil.errors import UfcmilError

# (row number as a spreadsheet shows it, cells)
Rows = list[tuple[int, list[str]]]


def readings(path: Path) -> Iterator[Rows]:
    """Each way to read the file: by sheet, or by delimiter. The header shows which is right."""
    data = _read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        yield from _sheets(path, data)
        return
    if (text := _decoded(data)) is None:
        raise UfcmilError(
            f"{path}: not a text table or an xlsx file. Save it as CSV (UTF-8) or xlsx."
        )
    failure = None
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = _without_blanks([(reader.line_num, row) for row in reader])
        except csv.Error as error:
            failure = error
        else:
            yield rows
    if failure:
        raise UfcmilError(f"{path}: not a readable table ({failure}). Save it as CSV or xlsx.")


def read_text(path: Path) -> str:
    """In any encoding that a table may have."""
    if (text := _decoded(_read_bytes(path))) is None:
        raise UfcmilError(f"{path}: not a text file. Save it as UTF-8.")
    return text


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UfcmilError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def _decoded(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None


def _sheets(path: Path, data: bytes) -> list[Rows]:
    try:
        workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        return [
            _without_blanks(
                [
                    (number, ["" if cell is None else str(cell) for cell in row])
                    for number, row in enumerate(sheet.iter_rows(values_only=True), 1)
                ]
            )
            for sheet in workbook.worksheets
        ]
    except Exception as error:  # openpyxl passes on zip and XML errors of many kinds
        raise UfcmilError(f"{path}: not a readable xlsx file. Save it again, or as CSV.") from error


def _without_blanks(rows: Rows) -> Rows:
    stripped = ((number, [cell.strip() for cell in cells]) for number, cells in rows)
    return [(number, cells) for number, cells in stripped if any(cells)]
