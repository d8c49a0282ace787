"""The frame of a dialog, and a table of plain text to put in one."""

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

from ..widgets import button, stack

_WIDEST_COLUMN_PX = 320


class Sheet(QTableWidget):
    """A table that is only read."""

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
            for column, text in enumerate(row):
                self.setItem(line, column, QTableWidgetItem(text))
        self.horizontalHeader().resizeSections(QHeaderView.ResizeMode.ResizeToContents)


class Dialog(QDialog):
    """Some widgets above a button that closes it; or above Cancel and one that says `accept`."""

    def __init__(self, parent: QWidget, title: str, *parts: QWidget, accept: str = "") -> None:
        super().__init__(parent, windowTitle=title)
        buttons, roles = QDialogButtonBox(), QDialogButtonBox.ButtonRole
        self.cancel = button("Cancel" if accept else "Close", self.reject)
        buttons.addButton(self.cancel, roles.RejectRole)
        if accept:
            self.ok = button(accept, self.accept)
            buttons.addButton(self.ok, roles.AcceptRole)
            self.ok.setDefault(True)
        layout = stack(self, *parts, buttons)
        layout.setContentsMargins(*[12] * 4)
        layout.setSpacing(8)

    def ask(self, width: int, height: int = 0) -> None:
        """Show it in front of the window until it is closed, and then let it go."""
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(width, max(height, self.heightForWidth(width)))
        self.open()
