"""BCNB (Xu et al., 2021): oestrogen receptor status from core-needle biopsies of the breast."""

from pathlib import Path

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.slide.discovery import find_slides, slide_id
from napari_ufcmil.tables.spreadsheet import candidate_sheets

from .listing import DatasetTable, find_single, label_of, require_columns

_STATUSES = {"positive": "ER-positive", "negative": "ER-negative"}
_SPLIT_FILES = {"train": "train_id.txt", "validation": "val_id.txt", "test": "test_id.txt"}


def read_bcnb(folder: Path) -> DatasetTable:
    table, split_of = find_single(folder, "patient-clinical-data.xlsx", "BCNB"), _splits(folder)
    images = find_slides(find_single(folder, "WSIs", "BCNB"))
    paths = {slide_id(path.name): path.relative_to(folder).as_posix() for path in images}
    rows = []
    for number, (patient, status) in require_columns(table, "Patient ID", "ER"):
        if patient not in split_of:
            raise UfcmilError(
                f"{table}, row {number}: patient {patient} is in none of "
                f"{', '.join(_SPLIT_FILES.values())}. Use the dataset's own files, unchanged."
            )
        rows.append(
            {
                "slide_id": paths.get(patient, patient),
                "patient_id": patient,
                "label": label_of(table, number, status, _STATUSES),
                "split": split_of[patient],
            }
        )
    return DatasetTable(rows)


def _splits(folder: Path) -> dict[str, str]:
    split_of: dict[str, str] = {}
    for split, name in _SPLIT_FILES.items():
        path = find_single(folder, name, "BCNB")
        for number, (patient, *_) in next(candidate_sheets(path)).rows:
            if split_of.setdefault(patient, split) != split:
                raise UfcmilError(
                    f"{path}, row {number}: patient {patient} is in {split_of[patient]} too. "
                    "Use the dataset's own files, unchanged."
                )
    return split_of
