"""The viewer's keys. None is a default of napari's, for any kind of layer."""

from collections.abc import Callable
from typing import NamedTuple

from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QGridLayout, QShortcut, QWidget

from .widgets import SMALL_PRINT, plain_label


class Key(NamedTuple):
    label: str
    sequences: tuple[str, ...]


KEYS = {
    "next_slide": Key("next slide", ("J", "PgDown")),
    "previous_slide": Key("previous slide", ("K", "PgUp")),
    "next_region": Key("next region", ("N",)),
    "previous_region": Key("previous region", ("Shift+N",)),
    "hide": Key("hide all", ("H",)),
    "confirm": Key("confirm region", ("Shift+Y",)),
    "next_map": Key("next map", ("U",)),
    "reject": Key("reject region", ("Shift+X",)),
    "side_by_side": Key("side by side", ("G",)),
    "ruler": Key("ruler", ("Shift+R",)),
    "picture": Key("view to report", ("Shift+C",)),
    "lesion": Key("draw lesion", ("Q",)),
    "not_lesion": Key("draw not lesion", ("W",)),
    "ignore": Key("draw ignore", ("Shift+W",)),
    "edit": Key("edit outlines", ("Shift+E",)),
    "undo": Key("undo", ("Ctrl+Z",)),
    "redo": Key("redo", ("Ctrl+Shift+Z",)),
}
# Each records the diagnosis at its place among the choices, and goes on to the next slide.
VERDICT_KEYS = tuple(f"Ctrl+{n}" for n in range(1, 10))


def bind_keys(window: QWidget, actions: dict[str, Callable[[], object]]) -> dict[str, QShortcut]:
    """Bind `KEYS` by name, and others by sequence. The letters do not act in a text field."""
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
    holder = QWidget()
    holder.setStyleSheet(f"QLabel {{ {SMALL_PRINT} padding: 0; }}")
    grid = QGridLayout(holder)
    grid.setContentsMargins(0, 0, 0, 0)
    grid.setVerticalSpacing(0)
    for place, key in enumerate(KEYS.values()):
        line, side = divmod(place, 2)
        name = plain_label(key.sequences[0])
        name.setStyleSheet("font-weight: bold;")
        grid.addWidget(name, line, 2 * side)
        grid.addWidget(plain_label(key.label), line, 2 * side + 1)
        grid.setColumnStretch(2 * side + 1, 1)
    return holder
