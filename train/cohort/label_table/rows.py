"""Reads the label table, which has one row for each slide. Ids stay text, exactly as typed."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from napari_ufcmil.base.errors import UfcmilError, short_list
from napari_ufcmil.base.text import OTHER_ENCODING, normalise_name
from napari_ufcmil.slide.scale import MAX_MPP, MIN_MPP, is_plausible
from napari_ufcmil.slide.stains.names import stain_named
from napari_ufcmil.tables.columns import (
    ID_HEADINGS,
    STAIN_HEADINGS,
    Headings,
    Table,
    TableRow,
    find_table,
    read_id_table,
)
from napari_ufcmil.tables.spelling import merge_spellings, require_consistent_numbers

from ..cohort import Groups
from .joining import join_tables

_log = logging.getLogger("ufcmil")

# Each role's headings, in order of preference.
_COLUMNS = {
    **ID_HEADINGS,
    "label": ("label", "class", "diagnosis"),
    "mpp": ("mpp", "mpp (µm/px)", "mpp (um/px)", "µm/px", "um/px", "microns per pixel"),
    "exhaustive": ("exhaustive",),
    "site": ("site", "centre", "center", "hospital", "institution"),
    "stain": STAIN_HEADINGS,
    "organ": ("organ",),
    "scanner": ("scanner",),
}
GROUPINGS = ("site", "organ", "scanner")
_OPTIONAL = ("mpp", "exhaustive", "stain", *GROUPINGS)
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("calibration", "calib", "cal"), "calibration"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_YES, _NO = {"yes", "y", "true", "1", ""}, {"no", "n", "false", "0"}
# How other scripts look in Windows-1252. Western words, such as "küçük", do not match.
_GARBLED = re.compile(
    r"""[^\0-\x7f]{4}
    | (?<![A-Za-z]) [^\0-\x7f]{3} (?![A-Za-z])
    | ^[^A-Za-z]* [^\0-\x7f]{2} [^A-Za-z]*$""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class LabelRow:
    """One row of a label table.

    - `number`: the row's number in `table`. Of two joined tables, that is the one of the slides.
    - `mpp`: the slide's µm/px, if the table overrides the file's.
    - `exhaustive`: whether all of the slide's lesion is annotated.
    - `split`: a split's name, a fold's number, or empty.
    """

    number: int
    slide: str
    patient: str | None
    label: str
    mpp: float | None
    exhaustive: bool = True
    groups: Groups = ()
    split: str = ""
    table: Path | None = None
    stain: str = ""


def read_labels(
    path: Path,
    split_column: str | None = None,
    slide_table: Path | None = None,
    label_column: str | None = None,
    classes: Collection[str] = (),
) -> list[LabelRow]:
    """Read a label table, or join a table of patients with a `slide_table`, in either order.

    `split_column` is a heading, "none" to ignore splits, or None for the column headed split.
    `label_column` is the labels' heading. `classes` are valid labels, even if they look like
    placeholders.
    """
    tables = _find_tables(path, split_column, slide_table, label_column)
    label_table, slide_list = tables[0], tables[-1]
    if slide_table and len(tables) == 1:
        _log.warning(f"{path} is not used: {slide_table} holds both slides and labels as well.")
    records = (
        join_tables(label_table, slide_list, classes)
        if len(tables) > 1
        else slide_list.records(classes)
    )
    rows = [_parse_row(slide_list.path, record) for record in records]
    for table in tables:
        count = len(rows if table is slide_list else table.body)
        _log.info(f"{table.path}: {count} rows; {table}.")
    _require_legible(label_table.path, {row.label for row in rows})
    if "patient" not in slide_list.columns:
        _log.warning(
            f"{slide_list.path} has no patient_id column, so each slide counts as its own patient. "
            "If a patient has several slides, add it: without it the figures and guarantees are "
            "void."
        )
    for role in ("patient", "label"):
        cells = [(row.number, getattr(row, role) or "") for row in rows]
        require_consistent_numbers(slide_list.path, role, cells)
    return _with_merged_spellings(label_table.path, rows)


def read_patients(path: Path) -> list[LabelRow]:
    """Read a table of slides and their patients. The rows' labels are empty."""
    table = read_id_table(path, {role: _COLUMNS[role] for role in ("mpp", "stain")})
    return [_parse_row(path, record) for record in table.records()]


def gives_splits(
    path: Path,
    split_column: str | None,
    slide_table: Path | None = None,
    label_column: str | None = None,
) -> bool:
    """Whether the table assigns slides to splits. The arguments are those of `read_labels`."""
    tables = _find_tables(path, split_column, slide_table, label_column)
    return any("split" in table.columns for table in tables)


def _find_tables(
    path: Path, split_column: str | None, slide_table: Path | None, label_column: str | None
) -> list[Table]:
    """Return the single label table, or the patients' table followed by the slides' table."""
    splits = () if normalise_name(split_column or "") == "none" else (split_column or "split",)
    headings = _COLUMNS | {"split": splits} | ({"label": (label_column,)} if label_column else {})
    tables = (
        _table_pair(path, slide_table, headings) if slide_table else [_single_table(path, headings)]
    )
    if split_column and splits and not any("split" in table.columns for table in tables):
        raise UfcmilError(
            f"{path}: has no column “{split_column}”. Give --split-column one of "
            f"{short_list([cell for table in tables for cell in table.header])}."
        )
    return tables


def _single_table(path: Path, headings: Headings) -> Table:
    if table := find_table(path, headings, "slide", "label"):
        return table
    raise UfcmilError(
        f"{path}: no header row names a slide column ({', '.join(headings['slide'])}) and a label "
        f"column ({', '.join(headings['label'])}). Add one, such as slide_id,patient_id,label, or "
        "name the label's with --label-column. If the labels and the slides are in two tables, "
        "give the patients' with --labels and the slides' with --slide-table."
    )


def _table_pair(first: Path, second: Path, headings: Headings) -> list[Table]:
    # If both tables are complete, the later one is used, as with any repeated option.
    whole = find_table(second, headings, "slide", "label")
    if whole and find_table(first, headings, "slide", "label"):
        return [whole]
    for one, other in ((first, second), (second, first)):
        clinical = find_table(one, headings, "patient", "label")
        if clinical and (slides := find_table(other, headings, "patient", "slide")):
            return [clinical, slides]
    raise UfcmilError(
        f"{first} and {second}: each needs a patient column ({', '.join(headings['patient'])}), "
        f"one a label column ({', '.join(headings['label'])}) and the other a slide column "
        f"({', '.join(headings['slide'])}). Rename them, or name the label's with --label-column."
    )


def _require_legible(path: Path, labels: set[str]) -> None:
    """Refuse a label in another code page, which was decoded as Windows-1252."""
    for label in sorted(labels):
        if _GARBLED.search(label) and label.encode("cp1252", "ignore").decode("cp1252") == label:
            raise UfcmilError(f"{path}: the label “{label}” looks garbled. {OTHER_ENCODING}")


def _with_merged_spellings(path: Path, rows: list[LabelRow]) -> list[LabelRow]:
    labels = merge_spellings(path, "label", [row.label for row in rows])
    patients = merge_spellings(path, "patient", [row.patient for row in rows if row.patient])
    groups = {
        grouping: merge_spellings(
            path, grouping, [name for row in rows for own, name in row.groups if own == grouping]
        )
        for grouping in GROUPINGS
    }
    return [
        replace(
            row,
            label=labels[row.label],
            patient=row.patient and patients[row.patient],
            groups=tuple((grouping, groups[grouping][name]) for grouping, name in row.groups),
        )
        for row in rows
    ]


def _parse_row(table: Path, record: TableRow) -> LabelRow:
    values, places = record.values, record.places
    split = _parse_split(places["split"], values["split"]) if "split" in values else ""
    record.require_valid(_OPTIONAL)
    if ";" in values.get("label", ""):
        raise UfcmilError(
            f"{places['label']}: the label “{values['label']}” holds a “;”. Give one label."
        )
    stated = values.keys() - record.missing
    mpp = _parse_mpp(places["mpp"], values["mpp"]) if "mpp" in stated else None
    answer = values.get("exhaustive", "").casefold()
    if "exhaustive" in stated and answer not in _YES | _NO:
        raise UfcmilError(
            f"{places['exhaustive']}: exhaustive is “{values['exhaustive']}”. Write yes if all of "
            "the slide's lesion is annotated, or else no."
        )
    return LabelRow(
        record.number,
        values["slide"],
        values.get("patient"),
        values.get("label", ""),
        mpp,
        answer in _YES,
        tuple((grouping, values[grouping]) for grouping in GROUPINGS if grouping in stated),
        split,
        table,
        stain_named(values["stain"]) if "stain" in stated else "",
    )


def _parse_split(where: str, text: str) -> str:
    if name := _SPLIT_NAMES.get(text.casefold()):
        return name
    if fold := re.fullmatch(r"(?:fold[ _-]?)?([0-9]{1,3})(?:[.,]0)?", text.casefold()):
        return str(int(fold[1]))
    raise UfcmilError(
        f"{where}: the split is “{text}”. Write train, validation, calibration, test or a fold's "
        "number; or ignore the column with --split-column none."
    )


def _parse_mpp(where: str, text: str) -> float:
    number = text.replace(",", ".")
    if re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", number) and is_plausible(float(number)):
        return float(number)
    raise UfcmilError(
        f"{where}: mpp “{text}” is not a number from {MIN_MPP:g} to {MAX_MPP:g}. "
        "Give µm per pixel, or leave it empty to use the file's own."
    )
