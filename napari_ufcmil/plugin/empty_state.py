"""What the canvas shows while no slide is open."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QWidget

from .common.cards import Floating
from .common.style import MUTED_INK, RAISED, icon, icon_button, set_primary
from .common.widgets import BOLD, GAP, column, plain_label

_CENTRE = Qt.AlignmentFlag.AlignCenter


class EmptyState(Floating):
    """Says what to drop on the window. It covers the whole canvas."""

    def __init__(self, area: QWidget, open_folder: Callable[[], object]) -> None:
        super().__init__(area)
        self.setProperty("ground", "bar")
        self.open = icon_button("folder_open_outline", "", open_folder, "Open a folder…")
        set_primary(self.open, True)
        parts = (
            QLabel(pixmap=icon("tray_arrow_down", MUTED_INK).pixmap(56, 56)),
            plain_label("Drop a folder of slides here", BOLD + "font-size: 22px;"),
            plain_label("A model for lymph nodes is included.", f"color: {MUTED_INK};"),
            self.open,
            plain_label(
                "You can also drop one slide, a model or a table of cases.", f"color: {MUTED_INK};"
            ),
        )
        target = QWidget(objectName="target")
        target.setStyleSheet(f"#target {{ border: 2px dashed {RAISED}; border-radius: 16px; }}")
        inner = column(target, margin=8 * GAP, spacing=2 * GAP)
        for part in parts:
            inner.addWidget(part, 0, _CENTRE)
        column(self).addWidget(target, 0, _CENTRE)
