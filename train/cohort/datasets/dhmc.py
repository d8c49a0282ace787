"""DHMC lung adenocarcinoma (Wei et al., 2019): growth patterns of favourable or poor prognosis."""

from pathlib import Path

import numpy as np

from napari_ufcmil.slide.discovery import slide_id

from .listing import DatasetTable, find_single, label_of, require_columns

_FOLDS = 5
_PROGNOSES = {
    **dict.fromkeys(("lepidic", "acinar", "papillary"), "favourable"),
    **dict.fromkeys(("micropapillary", "solid"), "poor"),
}


def read_dhmc(folder: Path) -> DatasetTable:
    """Read DHMC. It has no official splits, so it gets five stratified folds for any seed."""
    table = find_single(folder, "MetaData_Release_*.csv", "DHMC")
    listed = require_columns(table, "File Name", "Class", "Microns Per Pixel")
    slides = sorted(
        (slide_id(name), label_of(table, number, pattern, _PROGNOSES), mpp)
        for number, (name, pattern, mpp) in listed
    )
    shuffled = [slides[index] for index in np.random.default_rng(0).permutation(len(slides))]
    shuffled.sort(key=lambda slide: slide[1])
    headings = ("slide_id", "patient_id", "label", "mpp", "split")
    rows = [
        dict(zip(headings, (name, name, label, mpp, str(1 + place % _FOLDS)), strict=True))
        for place, (name, label, mpp) in enumerate(shuffled)
    ]
    return DatasetTable(rows)
