"""The look of the plugin's own bars and cards: their colours, spacing and icons."""

from collections.abc import Callable

from fonticon_mdi7 import MDI7
from qtpy.QtCore import QSize
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QPushButton
from superqt import fonticon

from .widgets import ACCENT_COLOUR, GAP, button

GROUND, RAISED, HOVERED = "#1f2228", "#333842", "#454c59"
INK, MUTED_INK, WARNING_INK = "#eef0f3", "#a3abb6", "#ffcf4d"
# Behind the slide, which then has no edge where its glass ends
GLASS = "#f2f2f2"
ICON_PX, BUTTON_PX = 18, 32

# They are dark in both of napari's themes, so that they stand apart from the slide.
STYLE = f"""
QWidget {{ background: transparent; color: {INK}; font-size: 13px; }}
QWidget[ground="bar"] {{ background: {GROUND}; }}
QWidget[ground="card"] {{ background: {GROUND}; border-radius: {GAP}px; }}
QWidget:disabled {{ color: #6f7782; }}
QLabel[muted="true"] {{ color: {MUTED_INK}; font-size: 11px; }}
QPushButton {{
    background: {RAISED}; border: none; border-radius: 6px; padding: 0 {GAP}px;
    min-height: {BUTTON_PX}px;
}}
QPushButton[flat="true"] {{ background: transparent; }}
QPushButton:hover, QPushButton:focus {{ background: {HOVERED}; }}
QPushButton:checked, QPushButton[primary="true"] {{ background: {ACCENT_COLOUR}; color: white; }}
QPushButton[primary="true"]:hover {{ background: #1a86c6; }}
QPushButton:disabled {{ background: #272b32; }}
QPushButton::menu-indicator {{ image: none; width: 0; }}
QLineEdit, QPlainTextEdit, QComboBox {{
    background: {RAISED}; border: 1px solid {RAISED}; border-radius: 6px; padding: 5px 6px;
}}
QLineEdit:focus, QPlainTextEdit:focus {{ border-color: {ACCENT_COLOUR}; }}
QMenu, QAbstractItemView[ground=""], QComboBox QAbstractItemView {{ background: {RAISED}; }}
QMenu::item:selected {{ background: {ACCENT_COLOUR}; }}
QToolTip {{ background: {RAISED}; color: {INK}; border: none; padding: 4px; }}
QScrollBar:vertical {{ width: 6px; margin: 0; border: none; background: transparent; }}
QScrollBar:horizontal {{ height: 4px; margin: 0; border: none; background: transparent; }}
QScrollBar::handle {{ background: {HOVERED}; border-radius: 2px; }}
QScrollBar::add-line, QScrollBar::sub-line {{ width: 0; height: 0; }}
QScrollBar::add-page, QScrollBar::sub-page {{ background: none; }}
"""


def icon(name: str, colour: str = INK) -> QIcon:
    """One of the Material Design icons, by its name."""
    return fonticon.icon(getattr(MDI7, name), color=colour, scale_factor=1)


def icon_button(
    name: str, hint: str, action: Callable[[], object] | None = None, text: str = ""
) -> QPushButton:
    """Make a button with an icon. Without a text it has no ground, and `hint` names it."""
    made = button(text, action, hint)
    made.setIcon(icon(name))
    made.setIconSize(QSize(ICON_PX, ICON_PX))
    made.setFlat(not text)
    made.setAccessibleName(text or hint)
    return made


def set_primary(target: QPushButton, primary: bool) -> None:
    """Choose whether a button stands out as the next thing to do."""
    if bool(target.property("primary")) != primary:
        target.setProperty("primary", primary)
        target.style().polish(target)
