"""When two names in a table are the same name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..base.text import plain
from .faults import Finding, a_few


def as_number(text: str) -> str | None:
    """What a spreadsheet leaves of a whole number: 7 of 007, and of 7.0."""
    number = re.fullmatch(r"0*([0-9]+)(?:[.,]0)?", text)
    return number[1] if number else None


def letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def usual_spellings(path: Path, role: str, values: Iterable[str]) -> dict[str, str]:
    """Map values that differ only in case or spacing to the commonest of them, and say so."""
    counts = Counter(values)
    spellings = defaultdict(list)
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        spellings[plain(value)].append(value)
    usual = {value: alike[0] for alike in spellings.values() for value in alike}
    say_merged(path, role, usual)
    return usual


def say_merged(path: Path, role: str, taken_as: dict[str, str]) -> None:
    if merged := [value for value, usual in taken_as.items() if value != usual]:
        pairs = [f"“{value}” as “{taken_as[value]}”" for value in merged]
        # No merged class goes unnamed.
        listed = ", ".join(pairs) if role == "label" else a_few(pairs)
        Finding(
            f"{path}: {len(merged)} {role} spellings are merged with another, as they differ only "
            f"in case, spacing or the form of a letter: {listed}. If they are not the same, "
            "rename one.",
            merged,
        ).warn()
