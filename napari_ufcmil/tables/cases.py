"""Reads a table of cases, which says which slides belong to which patient."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..base.errors import UfcmilError, count_with_noun
from ..base.text import normalise_name
from ..slide.stains.names import STAINS, stain_named
from .columns import STAIN_HEADINGS, read_id_table
from .file_names import FileIndex, names_for_slide
from .problems import a_few
from .spelling import require_consistent_numbers

# Each patient's slides: a path if the file was found, and otherwise the table's id.
Patients = dict[str, list[Path | str]]
_LABEL_HEADINGS = {"block": ("block", "block_id"), "stain": STAIN_HEADINGS}


class SlideLabels(NamedTuple):
    """The block and the stain that a table gives a slide. Either may be empty."""

    block: str = ""
    stain: str = ""


class CaseGrouping(NamedTuple):
    """The slides of each patient, the labels of those that have any, and warnings."""

    patients: Patients
    labels: dict[Path | str, SlideLabels]
    warnings: list[str]


class _CaseRow(NamedTuple):
    number: int
    slide: str
    patient: str
    labels: SlideLabels


def slide_names(slides: Iterable[Path]) -> dict[Path, set[str]]:
    """Return the names by which a table may refer to each slide."""
    slides = list(slides)
    folder = Path(os.path.commonpath([each.absolute().parent for each in slides]))
    return {each: names_for_slide(each, folder) for each in slides}


def read_cases(path: Path, names: Mapping[Path, Iterable[str]]) -> CaseGrouping:
    """Match a table's rows to slides. A slide without a file stays in its case, as an id.

    `names` has the names of each slide file, as `slide_names` gives them.
    """
    rows, warnings = _read_rows(path), []
    files = FileIndex(names, [row.slide for row in rows])
    spellings: dict[str, str] = {}
    placed: dict[Path | str, _CaseRow] = {}
    patients: Patients = defaultdict(list)
    for row in rows:
        where, found = f"{path}, row {row.number}", files.matching(row.slide)
        if found[1:]:
            raise UfcmilError(
                f"{where}: {row.slide} matches both {found[0]} and {found[1]}. Give the file's "
                "whole name, or rename one."
            )
        slide: Path | str = found[0] if found else row.slide
        first = placed.setdefault(slide, row)
        if normalise_name(first.patient) != normalise_name(row.patient):
            raise UfcmilError(
                f"{where}: {row.slide} is given to the patient {row.patient}, and in row "
                f"{first.number} to {first.patient}. Keep one row."
            )
        usual = spellings.setdefault(normalise_name(row.patient), row.patient)
        if usual != row.patient:
            warnings.append(f"{where}: the patient “{row.patient}” is taken as “{usual}”.")
        if first.labels.stain != row.labels.stain:
            raise UfcmilError(
                f"{where}: {row.slide} has another stain in row {first.number}. Keep one row."
            )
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
        count = count_with_noun(len(unlisted), "slide")
        warnings.append(f"{path}: gives no patient for {count}: {a_few(unlisted)}.")
    labels = {slide: row.labels for slide, row in placed.items() if any(row.labels)}
    if unknown := sorted({each.stain for each in labels.values()} - {"", *STAINS}):
        warnings.append(f"{path}: these are taken for stains other than H&E: {a_few(unknown)}.")
    return CaseGrouping(dict(patients), labels, warnings)


def _read_rows(path: Path) -> list[_CaseRow]:
    rows = []
    for record in read_id_table(path, _LABEL_HEADINGS).records():
        record.require_valid(_LABEL_HEADINGS)
        values = {role: cell for role, cell in record.values.items() if role not in record.missing}
        labels = SlideLabels(values.get("block", ""), stain_named(values.get("stain", "")))
        rows.append(_CaseRow(record.number, values["slide"], values["patient"], labels))
    require_consistent_numbers(path, "patient", ((row.number, row.patient) for row in rows))
    return rows
