"""The system's dialogs for choosing what to open."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from ...slide.discovery import SUFFIXES
from ..common import recent

SLIDES = f"Slides ({' '.join(f'*{suffix}' for suffix in SUFFIXES)});;All files (*)"
TABLES = "Tables (*.csv *.tsv *.txt *.xlsx);;All files (*)"
OUTLINES = "GeoJSON (*.geojson *.json *.gz *.zip)"
MODELS = "UFC-MIL models (*.ufcmil);;All files (*)"


def ask_for_folder(parent: QWidget, title: str, use: Callable[[Path], object]) -> None:
    if folder := QFileDialog.getExistingDirectory(parent, title, str(recent.slides_folder())):
        use(Path(folder))


def ask_for_file(parent: QWidget, title: str, kinds: str, use: Callable[[Path], object]) -> None:
    start = recent.exports_folder() if kinds == OUTLINES else recent.slides_folder()
    if path := QFileDialog.getOpenFileName(parent, title, str(start), kinds)[0]:
        use(Path(path))
