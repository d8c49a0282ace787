"""Recognises the cells that mean a missing value, such as NA or [Not Available]."""

import re
from collections.abc import Iterable

from ..base.text import normalise_name
from .csv_file import unescape_formula
from .spelling import alphanumeric

# Dashes as in GDC's '--, the dot of SAS and SPSS, and what spreadsheets and databases write.
_SIGNS = re.compile(r"(?i)'?[.?_\-\u2010-\u2015\u2212]*|/|#n/?[abdv]|\\n|-99+([.,]0+)?")
_SHORT = re.compile(r"(?i)n[./]?a\.?|<na>|nan|null")
_NOT = (
    *("available", "applicable", "evaluated", "evaluable", "reported", "assessed", "assessable"),
    *("done", "performed", "tested", "recorded", "stated", "specified", "known", "provided"),
    *("collected", "determined", "given", "allowedtocollect"),
)
_WORDS = {
    *(f"not{word}" for word in _NOT),
    *("unknown", "unk", "unavailable", "unspecified", "undefined", "unlabelled", "unlabeled"),
    *("missing", "missingdata", "nodata", "datanotavailable", "pending", "tbd"),
}
# Only for labels: in an id these are initials or a number. ND without a dot is "not dysplastic".
_OF_LABELS = re.compile(r"(?i)n[./][dk]\.?|k\.\s?a\.?|999+([.,]0+)?")
_BRACKETED = re.compile(r"(?i)\[(not .*|discrepancy|completed|n/?a)\]")
_MINUS = {"-", "\N{EN DASH}", "\N{MINUS SIGN}"}


def _is_placeholder(role: str, cell: str) -> bool:
    """Whether a cell, in the column with this role, means that its value is missing."""
    if any(form.fullmatch(cell) for form in (_SIGNS, _SHORT, _BRACKETED)):
        return True
    if role == "slide" and not cell.startswith("["):  # a file may be called anything
        return False
    if alphanumeric(cell) in _WORDS:
        return True
    # As a label, None is a class: no tumour, or no response.
    return bool(_OF_LABELS.fullmatch(cell)) if role == "label" else cell.casefold() == "none"


def placeholders_in(role: str, column: Iterable[str]) -> set[str]:
    """Return a column's placeholders, except those that its other cells show to be values."""
    cells = set(column)
    missing = {cell for cell in cells if _is_placeholder(role, cell)}
    values = {normalise_name(unescape_formula(cell)) for cell in cells - missing}
    if role == "label" and any(set(value) == {"+"} for value in values):
        return {cell for cell in missing if unescape_formula(cell) not in _MINUS}
    if role == "site" and (len(values) < 2 or any(len(value) == 2 for value in values)):
        return missing - {"NA"}  # a code of TCGA's, unless the other sites have longer names
    return missing
