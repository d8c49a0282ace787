"""The list widget of the worklist: cases, each with its slides beneath it."""

from qtpy.QtCore import QAbstractListModel, QModelIndex, QPoint, QSize, Qt
from qtpy.QtGui import QMouseEvent, QPainter, QResizeEvent, QShowEvent
from qtpy.QtWidgets import QListView, QStyledItemDelegate, QStyleOptionViewItem

from ...worklist.views import CaseView, SlideView
from ..common.widgets import tooltip
from .analysis_queue import AnalysisQueue
from .controller import WorklistController
from .row_painter import paint_row, row_height
from .row_text import RowText, case_text, slide_text

Row = CaseView | SlideView


class SlideList(QListView):
    """The list. Only the rows on screen are put into words, so only their answers count as seen.

    That happens whenever it changes, scrolls or is resized. Painting only reads those texts.
    """

    def __init__(self, worklist: WorklistController, analysis: AnalysisQueue) -> None:
        super().__init__()
        self._worklist, self._analysis = worklist, analysis
        self._slides_of: dict[CaseView, list[SlideView]] = {}
        self._lone_cases: dict[SlideView, CaseView] = {}
        self._texts: dict[Row, RowText] = {}
        self._places_left: dict[SlideView, tuple[object, int]] = {}
        self._picked: set[SlideView] = set()
        self._followed: SlideView | None = None
        self.folded = self._rearranging = False
        self._model = _RowModel(self)
        self.setModel(self._model)
        self.setItemDelegate(_RowDelegate(self))
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.setUniformItemSizes(True)
        self.setSelectionMode(QListView.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setStyleSheet("QListView { background: transparent; }")
        self.verticalScrollBar().valueChanged.connect(self._fill_visible_rows)
        worklist.regrouped.connect(self._refresh)

    @property
    def picked(self) -> list[SlideView]:
        """The listed slides that were clicked with Ctrl or Shift, or else the open one."""
        wanted = self._picked or [self._worklist.current]
        return [slide for slides in self._slides_of.values() for slide in slides if slide in wanted]

    def set_folded(self, folded: bool) -> None:
        """Choose whether only the open case shows its slides."""
        self.folded, self._followed = folded, None
        self._refresh()

    def set_places_left(self, count: int) -> None:
        """Say how many of the open slide's places are left. Its row keeps that for this result."""
        if (slide := self._worklist.current) and count != self._left_on(slide):
            self._places_left[slide] = _counted_for(slide), count
            self._fill_visible_rows()
            if slide.patient:  # the count of its case is also shown elsewhere
                self._worklist.refresh_list()

    def clear_picked(self) -> None:
        self._picked.clear()
        self.viewport().update()

    def text_of(self, row: Row) -> RowText:
        if isinstance(row, CaseView):
            return case_text(row, self._analysis, self._left_in(row))
        worklist = self._worklist
        blind, left = worklist.disclosure.blind, self._left_on(row)
        text = slide_text(row, self._analysis, worklist.classes, blind, left)
        # A slide without a patient is a case of its own, and has no heading that could say this.
        if row.review.sign_outs and (case := self._lone_cases.get(row)):
            return text._replace(remarks=f"{case.own.sign_out_state} · {text.remarks}")
        return text

    def paint_row(self, painter: QPainter, option: QStyleOptionViewItem, row: Row) -> None:
        if text := self._texts.get(row):
            slide = row if isinstance(row, SlideView) else None
            is_open = row is self._worklist.current
            paint_row(painter, option, text, slide, is_open, row in self._picked)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        rows, place, held = self._model.rows, self.indexAt(event.pos()).row(), event.modifiers()
        if place < 0 or event.button() != Qt.MouseButton.LeftButton:
            return
        current, clicked = self._worklist.current, self._slides_in(rows[place])
        if held & Qt.KeyboardModifier.ShiftModifier and current in rows:
            first, last = sorted((place, rows.index(current)))
            self._picked = {each for row in rows[first : last + 1] for each in self._slides_in(row)}
        elif held & Qt.KeyboardModifier.ControlModifier:
            self._picked = set(self.picked) ^ set(clicked)
        else:
            self._picked.clear()
            self._worklist.select(clicked[0].id)
        self.viewport().update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fill_visible_rows()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._fill_visible_rows()

    def _refresh(self) -> None:
        current = self._worklist.current
        # The open row stays on screen as results reorder the list, unless it was scrolled away.
        follow = current is not self._followed or current in self._texts
        self._slides_of = dict(self._worklist.disclosure.rows())
        self._lone_cases = {own[0]: e for e, own in self._slides_of.items() if not e.patient}
        rows: list[Row] = []
        for case, slides in self._slides_of.items():
            if case.patient:
                rows.append(case)
            if not (self.folded and case.patient) or current in slides:
                rows += slides
        self._rearranging = True  # rows that only pass by are not seen
        self._model.set_rows(rows)
        if follow and current in rows:
            place = rows.index(current)
            if current is not self._followed and place and isinstance(rows[place - 1], CaseView):
                self.scrollTo(self._model.index(place - 1))
            self.scrollTo(self._model.index(place))
        self._followed, self._rearranging = current, False
        self._fill_visible_rows()

    def _left_on(self, slide: SlideView) -> int | None:
        counted_for, count = self._places_left.get(slide, (None, 0))
        return count if counted_for == _counted_for(slide) else None

    def _left_in(self, case: CaseView) -> int:
        """The sum of the places that the rows of a case's slides count."""
        total = 0
        for slide in filter(None, map(self._worklist.disclosure.slide, case.slide_ids)):
            scores = slide.reveal_scores()
            if scores and scores.evidence:
                left = self._left_on(slide)
                total += scores.evidence.places * (not slide.is_diagnosed) if left is None else left
        return total

    def _slides_in(self, row: Row) -> list[SlideView]:
        return self._slides_of[row] if isinstance(row, CaseView) else [row]

    def _fill_visible_rows(self) -> None:
        """Word the rows on screen, and ask for their thumbnails and those of the next screen."""
        if self._rearranging or not self.isVisible():
            return
        rows, bottom = self._model.rows, self.viewport().height() - 1
        first, last = (self.indexAt(QPoint(1, y)).row() for y in (0, bottom))
        first, end = max(first, 0), last + 1 or len(rows)  # -1 is below the last row
        self._texts = {row: self.text_of(row) for row in rows[first:end]}
        self.viewport().update()
        ahead = rows[first : 2 * end - first]
        self._analysis.request_thumbnails([row.id for row in ahead if isinstance(row, SlideView)])


def _counted_for(slide: SlideView) -> object:
    """What a count of places, or of stained clusters, holds for."""
    return slide.result_id, slide.review_id, slide.is_other_stain


class _RowDelegate(QStyledItemDelegate):
    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(100, row_height(option))

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        self.parent().paint_row(painter, option, index.model().rows[index.row()])


class _RowModel(QAbstractListModel):
    def __init__(self, parent: SlideList) -> None:
        super().__init__(parent)
        self.rows: list[Row] = []

    def set_rows(self, rows: list[Row]) -> None:
        """Replace the rows. They come and go at the end, so that the scroll position stays."""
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
        """A row's text for a screen reader, or its tooltip."""
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole):
            return None
        text = str(self.parent().text_of(row := self.rows[index.row()]))
        if role == Qt.ItemDataRole.DisplayRole:
            return text
        return tooltip(text if isinstance(row, CaseView) else f"{text}\n{row.error or row.path}")
