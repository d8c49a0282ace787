"""CAMELYON16 (Ehteshami Bejnordi et al., 2017): metastases in lymph nodes."""

import re
from pathlib import Path

from napari_ufcmil.base.errors import UfcmilError, count_with_noun, short_list
from napari_ufcmil.base.text import normalise_name
from napari_ufcmil.slide.discovery import find_slides, slide_id
from napari_ufcmil.tables.spreadsheet import candidate_sheets

from ..options import AnnotationOptions
from .listing import DatasetTable, find_columns, find_single, label_of

_SLIDE = re.compile(r"(normal|tumor|test)_\d{3}")
_LABELS = {"normal": "normal", "tumor": "tumor"}
# The organisers withdrew it as a duplicate.
_WITHDRAWN = "test_049"
_PARTLY_ANNOTATED = {
    "test_114",
    *(f"tumor_{n:03}" for n in (10, 15, 18, 20, 25, 29, 33, 34, 44, 46)),
    *(f"tumor_{n:03}" for n in (51, 54, 55, 56, 67, 79, 85, 92, 95, 110)),
}


def read_camelyon16(folder: Path) -> DatasetTable:
    table = find_single(folder, "reference.csv", "CAMELYON16")
    reference = _reference(table)
    named = ((slide_id(path.name).casefold(), path) for path in find_slides(folder))
    slides = [(name, path) for name, path in named if _SLIDE.fullmatch(name) and name != _WITHDRAWN]
    if absent := sorted(reference.keys() - {name for name, _ in slides} - {_WITHDRAWN}):
        raise UfcmilError(
            f"{folder}: lacks {count_with_noun(len(absent), 'slide')} that {table} lists: "
            f"{short_list(absent)}. "
            "Download them: without them this is not the official split."
        )
    rows = []
    for name, path in slides:
        kind = name.partition("_")[0]
        if kind == "test" and name not in reference:
            raise UfcmilError(f"{table}: has no row for {name}. Use the dataset's own table.")
        label, site = reference.get(name, (kind, ""))
        rows.append(
            {
                "slide_id": path.relative_to(folder).as_posix(),
                "patient_id": name,
                "label": label,
                "split": "test" if kind == "test" else "train",
                "site": site,
                "exhaustive": "no" if name in _PARTLY_ANNOTATED else "yes",
            }
        )
    # The dataset's own *_mask.tif files repeat the outlines.
    masks = AnnotationOptions(folder if any(folder.rglob("*.xml")) else None, suffix=".xml")
    return DatasetTable(rows, "normal", masks)


def _reference(table: Path) -> dict[str, tuple[str, str]]:
    """Read each slide's label and centre. The older table has no header, and only test slides."""
    rows = find_columns(table, ("image", "type", "center"))
    if rows is None:
        ways = (reading.rows for reading in candidate_sheets(table))
        split = max(ways, key=lambda each: sum(len(cells) for _, cells in each))
        rows = [(number, [cells[0], "".join(cells[1:2]), ""]) for number, cells in split]
    reference: dict[str, tuple[str, str]] = {}
    for number, (image, kind, centre) in rows:
        if (name := slide_id(normalise_name(image))) in reference:
            raise UfcmilError(f"{table}, row {number}: {name} is listed twice. Keep one row.")
        reference[name] = (label_of(table, number, kind, _LABELS), centre)
    return reference
