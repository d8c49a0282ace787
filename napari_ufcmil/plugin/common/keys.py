"""The keyboard shortcuts, by the names of their commands in `commands.py`."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QShortcut, QWidget

_ARROWS = ("Left", "Right", "Up", "Down")
DIAGNOSIS_KEYS = 9
KEYS: dict[str, tuple[str, ...]] = {
    "next_slide": ("J", "PgDown"),
    "previous_slide": ("K", "PgUp"),
    "next_place": ("N",),
    "previous_place": ("Shift+N",),
    "closer": ("Z",),
    "confirm": ("Y", "Shift+Y"),
    "confirm_outside": ("O",),
    "reject": ("X", "Shift+X"),
    "redraw": ("Shift+Q",),
    "next_unseen": ("L",),
    "diagnose": ("D",),
    **{f"diagnosis_{n}": (f"Ctrl+{n}",) for n in range(1, DIAGNOSIS_KEYS + 1)},
    "unsure_map": ("U",),
    "probability_map": ("P",),
    "hide": ("H",),
    "side_by_side": ("G",),
    "beside": ("B",),
    "flip": ("F",),
    "open_partner": ("Shift+F",),
    "carry": ("C",),
    "fit": ("0",),
    **{f"power_{n}": (str(n),) for n in range(1, 6)},
    "zoom_in": ("+", "="),
    "zoom_out": ("-",),
    **{f"pan_{arrow}": (arrow,) for arrow in _ARROWS},
    **{f"nudge_{arrow}": (f"Shift+{arrow}",) for arrow in _ARROWS},
    "rotate": ("R",),
    "ruler": ("M", "Shift+R"),
    "measure": ("Shift+M",),
    "sign_out": ("S",),
    "picture": ("Shift+C",),
    "lesion": ("Q",),
    "not_lesion": ("W",),
    "ignore": ("Shift+W",),
    "edit": ("Shift+E",),
    "delete": ("Delete", "Backspace"),
    "undo": ("Ctrl+Z",),
    "redo": ("Ctrl+Shift+Z",),
    "worklist": ("Shift+L",),
    "keys": ("?", "F1"),
}


def with_key(hint: str, name: str) -> str:
    """A tooltip that ends with a command's key."""
    return f"{hint} ({KEYS[name][0]})"


def bind_escape(widget: QWidget, action: Callable[[], object]) -> None:
    """Bind Esc inside one widget only, so that dialogs and napari's own tools keep the key."""
    shortcut = QShortcut(QKeySequence("Esc"), widget)
    shortcut.setContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
    shortcut.activated.connect(action)
