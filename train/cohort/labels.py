"""The label table: one row per slide. Ids stay text, as typed."""

import logging
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from napari_ufcmil.base.csv_file import from_text
from napari_ufcmil.base.errors import UfcmilError, some_of
from napari_ufcmil.slide.scale import MAX_MPP, MIN_MPP, is_plausible

from .spreadsheet import Rows, readings

_log = logging.getLogger("ufcmil")

# In order of preference.
_COLUMNS = {
    "slide": ("slide_id", "slide", "wsi", "filename", "file_name", "image"),
    "patient": ("patient_id", "patient", "case_id", "case"),
    "label": ("label", "class", "diagnosis"),
    "mpp": ("mpp", "mpp (µm/px)", "mpp (um/px)", "µm/px", "um/px", "microns per pixel"),
    "exhaustive": ("exhaustive",),
    "site": ("site", "centre", "center", "hospital", "institution"),
    "organ": ("organ",),
    "scanner": ("scanner",),
}
GROUPINGS = ("site", "organ", "scanner")
_OPTIONAL = ("mpp", "exhaustive", *GROUPINGS)
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("calibration", "calib", "cal"), "calibration"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MOST_ROWS_ABOVE = 1000
_YES, _NO = {"yes", "y", "true", "1", ""}, {"no", "n", "false", "0"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}


# Pairs such as ("site", "Leeds"), for the columns that a row has filled in.
Groups = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class LabelRow:
    """One row of a label table. `split` is a split's name, a fold's number, or empty."""

    number: int
    slide: str
    patient: str | None
    label: str
    mpp: float | None
    exhaustive: bool = True
    groups: Groups = ()
    split: str = ""


def read_labels(path: Path, split_column: str | None = None) -> list[LabelRow]:
    """Read a label table. `split_column` is a heading, "none", or None for one headed split."""
    return _parse(path, *_header_and_body(path, split_column))


def gives_splits(path: Path, split_column: str | None) -> bool:
    return "split" in _header_and_body(path, split_column)[1]


def _header_and_body(
    path: Path, split_column: str | None
) -> tuple[list[str], dict[str, int], Rows]:
    splits = () if plain(split_column or "") == "none" else (split_column or "split",)
    roles, found = _COLUMNS | {"split": splits}, {}
    for rows, sheet in readings(path):
        for position, (_, cells) in enumerate(rows[:_MOST_ROWS_ABOVE]):
            columns = _find_columns(path, cells, roles)
            if "slide" in columns and "label" in columns:
                found[sheet] = (cells, columns, rows[position + 1 :])
                break
        if "" in found:
            break
    if len(found) > 1:
        raise UfcmilError(
            f"{path}: the sheets {some_of(list(found))} each hold a label table. "
            "Join them into one, or hide all but the one to use."
        )
    for cells, columns, body in found.values():
        if split_column and splits and "split" not in columns:
            raise UfcmilError(
                f"{path}: has no column “{split_column}”. Give --split-column one of "
                f"{some_of(cells)}."
            )
        return cells, columns, body
    raise UfcmilError(
        f"{path}: no header row names a slide column ({', '.join(_COLUMNS['slide'])}) and a label "
        f"column ({', '.join(_COLUMNS['label'])}). Add one, such as: slide_id,patient_id,label"
    )


def plain(text: str) -> str:
    """A form that is the same for names that differ only in case or spacing."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def as_number(text: str) -> str | None:
    """What a spreadsheet leaves of a whole number: 7 of 007, and of 7.0."""
    number = re.fullmatch(r"0*([0-9]+)(?:[.,]0)?", text)
    return number[1] if number else None


def letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def _find_columns(
    path: Path, header: list[str], roles: dict[str, tuple[str, ...]]
) -> dict[str, int]:
    titles = [letters(cell) for cell in header]
    columns = {}
    for role, names in roles.items():
        if name := next((name for name in names if letters(name) in titles), None):
            if titles.count(letters(name)) > 1:
                raise UfcmilError(f"{path}: two columns are headed {name}. Rename one.")
            columns[role] = titles.index(letters(name))
    return columns


def _parse(path: Path, header: list[str], columns: dict[str, int], body: Rows) -> list[LabelRow]:
    rows = [
        _parse_row(f"{path}, row {number}", number, cells, len(header), columns)
        for number, cells in body
        if cells != header
    ]
    if not rows:
        raise UfcmilError(f"{path}: has no rows below its header. Add one per slide.")
    used = ", ".join(f"{role} from “{header[index]}”" for role, index in columns.items())
    _log.info(f"{path}: {len(rows)} rows; {used}.")
    if "patient" not in columns:
        _log.warning(
            f"{path} has no patient_id column, so each slide counts as its own patient. If a "
            "patient has several slides, add it: without it the figures and guarantees are void."
        )
    for role in ("patient", "label"):
        _require_one_form(path, rows, role)
    labels = _usual_spellings([row.label for row in rows])
    patients = _usual_spellings([row.patient for row in rows if row.patient])
    groups = _usual_spellings([name for row in rows for _, name in row.groups])
    return [
        replace(
            row,
            label=labels[row.label],
            patient=row.patient and patients[row.patient],
            groups=tuple((grouping, groups[name]) for grouping, name in row.groups),
        )
        for row in rows
    ]


def _parse_row(
    where: str, number: int, cells: list[str], width: int, columns: dict[str, int]
) -> LabelRow:
    if any(cells[width:]):
        raise UfcmilError(
            f"{where}: has more cells than the header. Put quotes around values with a delimiter."
        )
    values = {role: cells[index] if index < len(cells) else "" for role, index in columns.items()}
    split = _parse_split(where, values.pop("split")) if "split" in values else ""
    for role, value in values.items():
        if role not in _OPTIONAL and value.casefold() in _MISSING:
            raise UfcmilError(
                f"{where}: the {role} is missing (“{value}”). Fill it in, or delete the row."
            )
        if re.fullmatch(r"#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|#+)", value):
            raise UfcmilError(f"{where}: the {role} is a spreadsheet's error, {value}. Mend it.")
        if "\n" in value or "\r" in value:
            raise UfcmilError(f"{where}: the {role} spans several lines. Check its quotes.")
        if re.search(r"[\x00-\x08\x0e-\x1f]", value):
            raise UfcmilError(f"{where}: the {role} holds a control character. Type it again.")
    if ";" in values["label"]:
        raise UfcmilError(f"{where}: the label “{values['label']}” holds a “;”. Give one label.")
    mpp = _parse_mpp(where, values.get("mpp", ""))
    answer = values.get("exhaustive", "").casefold()
    if answer not in _YES | _NO | _MISSING:
        raise UfcmilError(
            f"{where}: exhaustive is “{values['exhaustive']}”. Write yes if all of the slide's "
            "lesion is annotated, or else no."
        )
    slide, patient, label = (
        from_text(values.get(role, "")) for role in ("slide", "patient", "label")
    )
    named = ((grouping, from_text(values.get(grouping, ""))) for grouping in GROUPINGS)
    # NA is a TCGA site.
    groups = tuple((grouping, name) for grouping, name in named if name not in ("", "-", "?"))
    return LabelRow(number, slide, patient or None, label, mpp, answer in _YES, groups, split)


def _require_one_form(path: Path, rows: list[LabelRow], role: str) -> None:
    """Refuse one number written in two ways, which could put a patient in two splits."""
    first: dict[str, LabelRow] = {}
    for row in rows:
        if number := as_number(value := getattr(row, role) or ""):
            other = first.setdefault(number, row)
            if getattr(other, role) != value:
                raise UfcmilError(
                    f"{path}, row {row.number}: the {role} {value} may be {getattr(other, role)} "
                    f"of row {other.number}, as a spreadsheet changes numbers. Write them alike, "
                    "or tell them apart with a letter."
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


def _parse_mpp(where: str, text: str) -> float | None:
    if text.casefold() in _MISSING:
        return None
    number = text.replace(",", ".")
    if re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", number) and is_plausible(float(number)):
        return float(number)
    raise UfcmilError(
        f"{where}: mpp “{text}” is not a number from {MIN_MPP:g} to {MAX_MPP:g}. "
        "Give µm per pixel, or leave it empty to use the file's own."
    )


def _usual_spellings(values: list[str]) -> dict[str, str]:
    """Map values that differ only in case or spacing to the commonest of them."""
    counts = Counter(values)
    usual: dict[str, str] = {}
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    return {value: usual.setdefault(plain(value), value) for value in ranked}
