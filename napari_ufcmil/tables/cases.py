"""A table of cases: which slides belong to which patient."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..base.errors import UfcmilError, number_of
from ..base.text import plain
from .cells import ID_HEADINGS, NO_ID_HEADER, require_one_form, require_sound
from .columns import find_table
from .csv_file import from_text
from .faults import a_few
from .file_names import FileNames, names_of_slide

# A patient's slides: a path for each that was found, and else the table's id.
Patients = dict[str, list[Path | str]]


class Grouping(NamedTuple):
    patients: Patients
    warnings: list[str]


class _Row(NamedTuple):
    number: int
    slide: str
    patient: str


def slide_names(slides: Iterable[Path]) -> dict[Path, set[str]]:
    """What a table may call each slide."""
    slides = list(slides)
    folder = Path(os.path.commonpath([each.absolute().parent for each in slides]))
    return {each: names_of_slide(each, folder) for each in slides}


def read_cases(path: Path, names: Mapping[Path, Iterable[str]]) -> Grouping:
    """Match a table to slides, which have these names. One that is absent stays in its case."""
    rows, warnings = _rows(path)
    files = FileNames(names, [row.slide for row in rows])
    spellings: dict[str, str] = {}
    placed: dict[Path | str, _Row] = {}
    patients: Patients = defaultdict(list)
    for row in rows:
        where, found = f"{path}, row {row.number}", files.called(row.slide)
        if found[1:]:
            raise UfcmilError(
                f"{where}: {row.slide} matches both {found[0]} and {found[1]}. Give the file's "
                "whole name, or rename one."
            )
        slide: Path | str = found[0] if found else row.slide
        first = placed.setdefault(slide, row)
        if plain(first.patient) != plain(row.patient):
            raise UfcmilError(
                f"{where}: {row.slide} is given to the patient {row.patient}, and in row "
                f"{first.number} to {first.patient}. Keep one row."
            )
        usual = spellings.setdefault(plain(row.patient), row.patient)
        if usual != row.patient:
            warnings.append(f"{where}: the patient “{row.patient}” is taken as “{usual}”.")
        if first is row:
            patients[usual].append(slide)
    absent = [each for each in placed if isinstance(each, str)]
    if len(absent) == len(placed):
        raise UfcmilError(
            f"{path}: none of its ids matches a slide: {a_few(absent)}. The slides are called "
            f"{a_few([each.name for each in names])}. Correct the ids, or choose another table."
        )
    warnings = [*warnings[:3], *map(str, files.loose_matches(path))]
    if absent:
        warnings.append(
            f"{path}: {len(absent)} of {len(placed)} ids match no slide, so their cases cannot be "
            f"negative: {a_few(absent)}."
        )
    if unlisted := [each.name for each in names if each not in placed]:
        count = number_of(len(unlisted), "slide")
        warnings.append(f"{path}: gives no patient for {count}: {a_few(unlisted)}.")
    return Grouping(dict(patients), warnings)


def _rows(path: Path) -> tuple[list[_Row], list[str]]:
    if (table := find_table(path, ID_HEADINGS, *ID_HEADINGS)) is None:
        raise UfcmilError(f"{path}: {NO_ID_HEADER}")
    rows = []
    for record in table.records():
        for role, value in record.values.items():
            require_sound(record.places[role], role, value)
        rows.append(_Row(record.number, *(from_text(record.values[each]) for each in ID_HEADINGS)))
    require_one_form(path, "patient", ((row.number, row.patient) for row in rows))
    doubtful = sorted({row.patient for row in rows if not row.patient.isascii()})
    warning = (
        f"{path}: is not UTF-8, and is read as Windows-1252, with the patients {a_few(doubtful)}. "
        "If those are misspelled, save it as UTF-8."
    )
    return rows, [warning] * bool(table.encoding_assumed and doubtful)
