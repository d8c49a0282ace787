"""Whether a window can be opened here, found out without importing Qt."""

import os
import sys
from importlib.metadata import version
from importlib.util import find_spec


def why_no_window() -> str | None:
    has_screen = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY"))
    if sys.platform not in ("win32", "darwin") and not has_screen:
        return "There is no display to open a window on. Run this on a desktop."
    takes_qt5 = _napari_takes_qt5()
    if not any(map(find_spec, ("PyQt6", "PySide6", *["PyQt5"] * takes_qt5))):
        packages = '"napari[pyqt5]<0.10" "PyQt5==5.15.11"' if takes_qt5 else '"napari[pyqt6]"'
        return f'The viewer needs Qt. Run: "{sys.executable}" -m pip install {packages}'
    return None


def choose_binding() -> None:
    """Pass over a PyQt5 that is still installed, which qtpy prefers and napari 0.10 refuses."""
    if not _napari_takes_qt5():
        os.environ.setdefault("QT_API", "pyqt6" if find_spec("PyQt6") else "pyside6")


def _napari_takes_qt5() -> bool:
    return version("napari").startswith("0.9.")
