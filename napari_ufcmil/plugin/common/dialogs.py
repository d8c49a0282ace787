"""A plain dialog, and a table of text to put in one."""

from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from .widgets import GAP, button, column

_WIDEST_COLUMN_PX = 320


class TextTable(QTableWidget):
    """A read-only table of plain text."""

    def __init__(self) -> None:
        super().__init__()
        self.cells: list[tuple[str, ...]] = []
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.verticalHeader().hide()
        self.horizontalHeader().setStretchLastSection(True)
        self.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self.horizontalHeader().setMaximumSectionSize(_WIDEST_COLUMN_PX)

    def fill(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        if (cells := [tuple(header), *map(tuple, rows)]) == self.cells:
            return
        self.cells = cells
        self.setColumnCount(len(header))
        self.setRowCount(len(rows))
        self.setHorizontalHeaderLabels(header)
        for line, row in enumerate(rows):
            for place, text in enumerate(row):
                self.setItem(line, place, QTableWidgetItem(text))
        self.horizontalHeader().resizeSections(QHeaderView.ResizeMode.ResizeToContents)


class Dialog(QDialog):
    """Widgets above a Close button or, with `accept`, above Cancel and a button of that name."""

    def __init__(self, parent: QWidget, title: str, *parts: QWidget, accept: str = "") -> None:
        super().__init__(parent, windowTitle=title)
        buttons, roles = QDialogButtonBox(), QDialogButtonBox.ButtonRole
        self.cancel = button("Cancel" if accept else "Close", self.reject)
        buttons.addButton(self.cancel, roles.RejectRole)
        column(self, *parts, buttons, margin=2 * GAP, spacing=GAP)
        if accept:
            self.ok = button(accept, self.accept)
            buttons.addButton(self.ok, roles.AcceptRole)
            self.ok.setDefault(True)

    def grow(self) -> None:
        """Make room for its wrapped text, which Qt does not do by itself."""
        self.ensurePolished()
        self.layout().invalidate()
        self.resize(self.width(), max(self.height(), self.heightForWidth(self.width())))

    def bring_up(self) -> None:
        """Show it beside the window, which stays in use. Closing only hides it."""
        self.grow()
        self.show()
        self.activateWindow()

    def open_once(self, width: int, height: int = 0) -> None:
        """Show it as a modal dialog, and delete it when it closes."""
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(width, max(height, self.heightForWidth(width)))
        self.open()
