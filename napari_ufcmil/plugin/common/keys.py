"""The keyboard shortcuts and their labels. `AnalysisPanel` in `panel.py` gives each its action.

None of them is one of napari's defaults, for any kind of layer.
"""

from collections.abc import Callable
from typing import NamedTuple

from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QGridLayout, QShortcut, QWidget

from .widgets import BOLD, SMALL_PRINT, plain_label


class KeyBinding(NamedTuple):
    label: str
    sequences: tuple[str, ...]


KEYS = {
    "next_slide": KeyBinding("next slide", ("J", "PgDown")),
    "previous_slide": KeyBinding("previous slide", ("K", "PgUp")),
    "next_region": KeyBinding("next region", ("N",)),
    "previous_region": KeyBinding("previous region", ("Shift+N",)),
    "hide": KeyBinding("hide all", ("H",)),
    "confirm": KeyBinding("confirm region", ("Shift+Y",)),
    "next_map": KeyBinding("next map", ("U",)),
    "reject": KeyBinding("reject region", ("Shift+X",)),
    "side_by_side": KeyBinding("side by side", ("G",)),
    "ruler": KeyBinding("ruler", ("Shift+R",)),
    "picture": KeyBinding("view to report", ("Shift+C",)),
    "lesion": KeyBinding("draw lesion", ("Q",)),
    "not_lesion": KeyBinding("draw not lesion", ("W",)),
    "ignore": KeyBinding("draw ignore", ("Shift+W",)),
    "edit": KeyBinding("edit outlines", ("Shift+E",)),
    "undo": KeyBinding("undo", ("Ctrl+Z",)),
    "redo": KeyBinding("redo", ("Ctrl+Shift+Z",)),
}
# Each records the diagnosis at its place among the choices, and goes on to the next slide.
VERDICT_KEYS = tuple(f"Ctrl+{n}" for n in range(1, 10))


def bind_keys(window: QWidget, actions: dict[str, Callable[[], object]]) -> dict[str, QShortcut]:
    """Create a shortcut for each action, and return the shortcuts by their key sequences.

    An action is given under a name from `KEYS`, or under a key sequence such as "Ctrl+1". While a
    text field has the focus, letters are typed there and trigger no action.
    """
    shortcuts = {}
    for name, action in actions.items():
        for sequence in KEYS[name].sequences if name in KEYS else (name,):
            # A held key would run through slides faster than they can be drawn.
            shortcuts[sequence] = QShortcut(QKeySequence(sequence), window, autoRepeat=False)
            shortcuts[sequence].activated.connect(action)
    return shortcuts


def bind_escape(dock: QWidget, action: Callable[[], object]) -> None:
    """Bind Esc inside a dock only: on the canvas, napari's drawing tools need the key."""
    shortcut = QShortcut(QKeySequence("Esc"), dock)
    shortcut.setContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
    shortcut.activated.connect(action)


def key_list() -> QWidget:
    """Make the two-column list of shortcuts that the panel shows."""
    holder = QWidget()
    holder.setStyleSheet(f"QLabel {{ {SMALL_PRINT} padding: 0; }}")
    grid = QGridLayout(holder)
    grid.setContentsMargins(0, 0, 0, 0)
    grid.setVerticalSpacing(0)
    for place, key in enumerate(KEYS.values()):
        line, side = divmod(place, 2)
        grid.addWidget(plain_label(key.sequences[0], BOLD), line, 2 * side)
        grid.addWidget(plain_label(key.label), line, 2 * side + 1)
        grid.setColumnStretch(2 * side + 1, 1)
    return holder
