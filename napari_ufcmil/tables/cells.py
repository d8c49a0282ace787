"""Checks on the cells of any table of slides."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..base.errors import UfcmilError
from .placeholders import is_placeholder
from .spelling import normalised_integer


def require_valid_cell(where: str, role: str, value: str, optional: bool = False) -> None:
    """Refuse a damaged cell, and a missing value unless it is `optional`.

    `where` names the file and row for the message, and `role` the column, such as "label".
    """
    if not optional and is_placeholder(role, value):
        raise UfcmilError(
            f"{where}: the {role} is missing (“{value}”). Fill it in, or delete the row."
            + " If that is a class, give it another name." * (role == "label" and bool(value))
        )
    if re.fullmatch(r"#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|#+)", value):
        raise UfcmilError(f"{where}: the {role} is a spreadsheet's error, {value}. Correct it.")
    if "\n" in value or "\r" in value:
        raise UfcmilError(f"{where}: the {role} spans several lines. Check its quotes.")
    if re.search(r"[\x00-\x08\x0e-\x1f]", value):
        raise UfcmilError(f"{where}: the {role} holds a control character. Type it again.")


def require_consistent_numbers(path: Path, role: str, cells: Iterable[tuple[int, str]]) -> None:
    """Refuse a number written in two ways, such as 007 and 7. `cells` are (row, text) pairs."""
    first: dict[str, tuple[int, str]] = {}
    for row, value in cells:
        if number := normalised_integer(value):
            other_row, other = first.setdefault(number, (row, value))
            if other != value:
                raise UfcmilError(
                    f"{path}, row {row}: the {role} {value} may be {other} of row {other_row}, as "
                    "a spreadsheet changes numbers. Write them alike, or tell them apart with a "
                    "letter."
                )
