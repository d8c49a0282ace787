"""What any table of slides is held to: its headings, and cells that say one thing."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..base.errors import UfcmilError
from .placeholders import is_placeholder
from .spelling import as_number

# In order of preference.
ID_HEADINGS = {
    "slide": ("slide_id", "slide", "wsi", "filename", "file_name", "image"),
    "patient": ("patient_id", "patient", "case_id", "case"),
}
NO_ID_HEADER = (
    "no header row names a slide column and a patient column. Add one, such as slide_id,patient_id."
)


def require_sound(where: str, role: str, value: str, optional: bool = False) -> None:
    """Refuse a cell that is damaged, and unless it is `optional`, one without a value."""
    if not optional and is_placeholder(role, value):
        raise UfcmilError(
            f"{where}: the {role} is missing (“{value}”). Fill it in, or delete the row."
            + " If that is a class, give it another name." * (role == "label" and bool(value))
        )
    if re.fullmatch(r"#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|#+)", value):
        raise UfcmilError(f"{where}: the {role} is a spreadsheet's error, {value}. Mend it.")
    if "\n" in value or "\r" in value:
        raise UfcmilError(f"{where}: the {role} spans several lines. Check its quotes.")
    if re.search(r"[\x00-\x08\x0e-\x1f]", value):
        raise UfcmilError(f"{where}: the {role} holds a control character. Type it again.")


def require_one_form(path: Path, role: str, cells: Iterable[tuple[int, str]]) -> None:
    """Refuse one number written in two ways, which could split a patient. Cells have their row."""
    first: dict[str, tuple[int, str]] = {}
    for row, value in cells:
        if number := as_number(value):
            other_row, other = first.setdefault(number, (row, value))
            if other != value:
                raise UfcmilError(
                    f"{path}, row {row}: the {role} {value} may be {other} of row {other_row}, as "
                    "a spreadsheet changes numbers. Write them alike, or tell them apart with a "
                    "letter."
                )
