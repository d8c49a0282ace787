"""Whether a window can be opened here, found out without importing Qt."""

import os
import sys
from importlib.util import find_spec


def why_no_window() -> str | None:
    has_screen = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY"))
    if sys.platform not in ("win32", "darwin") and not has_screen:
        return "There is no display to open a window on. Run this on a desktop."
    if not any(find_spec(binding) for binding in ("PyQt5", "PyQt6", "PySide6")):
        packages = '"napari[pyqt5]<0.10" "PyQt5==5.15.11"'
        return f'The viewer needs Qt. Run: "{sys.executable}" -m pip install {packages}'
    return None
