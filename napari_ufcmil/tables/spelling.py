"""Compares and merges different spellings of the same name in a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..base.errors import UfcmilError
from ..base.text import normalise_name
from .problems import Problem, a_few


def normalised_integer(text: str) -> str | None:
    """Return a whole number as a spreadsheet would write it (7 for 007 or 7.0), or None."""
    number = re.fullmatch(r"0*([0-9]+)(?:[.,]0)?", text)
    return number[1] if number else None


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


def alphanumeric(text: str) -> str:
    """Keep only the letters and digits of a text, in lower case."""
    return re.sub(r"[\W_]", "", text.casefold())


def merge_spellings(path: Path, role: str, values: Iterable[str]) -> dict[str, str]:
    """Map values that differ only in case or spacing to the commonest of them, and warn."""
    counts = Counter(values)
    spellings = defaultdict(list)
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        spellings[normalise_name(value)].append(value)
    usual = {value: alike[0] for alike in spellings.values() for value in alike}
    warn_merged_spellings(path, role, usual)
    return usual


def warn_merged_spellings(path: Path, role: str, taken_as: dict[str, str]) -> None:
    if merged := [value for value, usual in taken_as.items() if value != usual]:
        pairs = [f"“{value}” as “{taken_as[value]}”" for value in merged]
        # Every merged class is listed, however many there are.
        listed = ", ".join(pairs) if role == "label" else a_few(pairs)
        Problem(
            f"{path}: {len(merged)} {role} spellings are merged with another, as they differ only "
            f"in case, spacing or the form of a letter: {listed}. If they are not the same, "
            "rename one.",
            merged,
        ).warn()
