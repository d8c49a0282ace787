"""The worklist's rows: cases, with their slides beneath. Only rows in sight are put into words."""

from qtpy.QtCore import QAbstractListModel, QModelIndex, QPoint, Qt
from qtpy.QtGui import QMouseEvent, QResizeEvent
from qtpy.QtWidgets import QListView

from ...reviews.case import Case
from ...reviews.entry import Entry
from ..casework import Casework
from ..session import Session
from ..widgets import tip
from .row_painter import RowPainter
from .row_words import words_of

Row = Case | Entry


class Rows(QListView):
    """The list. With `folded`, only the open case shows its slides."""

    def __init__(self, session: Session, casework: Casework) -> None:
        super().__init__()
        self._session = session
        self._followed: Entry | None = None
        self._picked: set[Entry] = set()
        self._shown: dict[Case, list[Entry]] = {}
        self._model = _Model(self, session)
        self.folded = False
        self.setModel(self._model)
        self.setItemDelegate(RowPainter(self, session))
        self.setUniformItemSizes(True)
        self.setSelectionMode(QListView.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setStyleSheet("QListView { background: transparent; }")
        self.verticalScrollBar().valueChanged.connect(self._ask_for_thumbnails)
        casework.updated.connect(self.refresh)

    @property
    def rows(self) -> list[Row]:
        return self._model.rows

    @property
    def picked(self) -> list[Entry]:
        """The listed slides that were clicked with Ctrl or Shift; failing any, the open one."""
        wanted = self._picked or [self._session.entry]
        return [entry for entries in self._shown.values() for entry in entries if entry in wanted]

    def is_picked(self, row: Row) -> bool:
        return row in self._picked

    def fold(self, folded: bool) -> None:
        self.folded, self._followed = folded, None
        self.refresh()

    def unpick(self) -> None:
        self._picked.clear()
        self.viewport().update()

    def refresh(self) -> None:
        current = self._session.entry
        # The open row stays in sight as results reorder the list, unless it was scrolled away.
        follow = current is not self._followed or current in self._in_sight()
        self._shown = dict(self._session.worklist.shown())
        rows: list[Row] = []
        for case, entries in self._shown.items():
            rows += [case] * bool(case.patient)
            rows += entries if not (self.folded and case.patient) or current in entries else ()
        self._model.show(rows)
        if follow and current in rows:
            place = rows.index(current)
            if current is not self._followed and place and isinstance(rows[place - 1], Case):
                self.scrollTo(self._model.index(place - 1))
            self.scrollTo(self._model.index(place))
        self._followed = current
        self.viewport().update()
        self._ask_for_thumbnails()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        place, held = self.indexAt(event.pos()).row(), event.modifiers()
        if place < 0 or event.button() != Qt.MouseButton.LeftButton:
            return
        current, clicked = self._session.entry, self._entries(self.rows[place])
        if held & Qt.KeyboardModifier.ShiftModifier and current in self.rows:
            first, last = sorted((place, self.rows.index(current)))
            self._picked = {e for row in self.rows[first : last + 1] for e in self._entries(row)}
        elif held & Qt.KeyboardModifier.ControlModifier:
            self._picked = set(self.picked) ^ set(clicked)
        else:
            self._picked.clear()
            self._session.select(clicked[0])
        self.viewport().update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._ask_for_thumbnails()

    def _entries(self, row: Row) -> list[Entry]:
        return self._shown[row] if isinstance(row, Case) else [row]

    def _in_sight(self, screens: int = 1) -> list[Row]:
        if not self.rows:
            return []
        first = max(self.indexAt(QPoint(1, 1)).row(), 0)
        count = self.viewport().height() // self.sizeHintForRow(0) + 1
        return self.rows[first : first + screens * count]

    def _ask_for_thumbnails(self) -> None:
        rows = self._in_sight(screens=2)
        self._session.background.draw([row for row in rows if isinstance(row, Entry)])


class _Model(QAbstractListModel):
    def __init__(self, parent: Rows, session: Session) -> None:
        super().__init__(parent)
        self._session = session
        self.rows: list[Row] = []

    def show(self, rows: list[Row]) -> None:
        """Rows come and go at the end, so that the list keeps its scroll position."""
        before, now = len(self.rows), len(rows)
        if now > before:
            self.beginInsertRows(QModelIndex(), before, now - 1)
        elif now < before:
            self.beginRemoveRows(QModelIndex(), now, before - 1)
        self.rows = rows
        if now != before:
            self.endInsertRows() if now > before else self.endRemoveRows()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole):
            return None
        text = str(words_of(row := self.rows[index.row()], self._session))
        if role == Qt.ItemDataRole.DisplayRole:
            return text
        return tip(text if isinstance(row, Case) else f"{text}\n{row.error or row.path}")
