"""The worklist's rows: a thumbnail, the verdict with its confidence, and the review's state."""

from qtpy.QtCore import QModelIndex, QRectF, QSize, Qt, QTimer
from qtpy.QtGui import QColor, QFont, QFontMetrics, QPainter
from qtpy.QtWidgets import (
    QListWidget,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from ...errors import MissingSlideError, NoTissueError, ScaleError
from ...review import ReviewState
from ...settings import Zoom
from ...summary import OUTCOME_COLOURS, Outcome, percent
from ...worklist.case import Case
from ..session import Session
from ..widgets import FAILED_COLOURS, SELECTED, WAITING_COLOURS, as_image, resize_list, tip

_THUMBNAIL_PX = 56
_REFRESH_MS = 100
_FAILURES = {
    MissingSlideError.status: "File missing",
    NoTissueError.status: "No tissue",
    ScaleError.status: "Check the scale",
}


def state_of(case: Case, session: Session) -> tuple[str, tuple[str, str]]:
    """A few words, with their background and ink."""
    if case.held:
        return case.held.standing.headline, OUTCOME_COLOURS[case.held.standing.outcome]
    if case.error:
        return _FAILURES.get(case.error.status, "Failed"), FAILED_COLOURS
    if case is session.background.analysing:
        return "Analysing…", WAITING_COLOURS
    waits = not case.looked_up or (session.worklist.model and not session.background.paused)
    return "Waiting" if waits else "Not analysed", WAITING_COLOURS


def confidence_of(case: Case) -> str:
    if case.held is None:
        return ""
    standing = case.held.standing
    # Without a verdict, a bare percentage would not say of what.
    named = f" {standing.likeliest}" if standing.outcome == Outcome.NEEDS_REVIEW else ""
    return f"{percent(standing.confidence)}{named}"


def remarks_on(case: Case, session: Session) -> str:
    review, result = case.review, case.result
    states = {ReviewState.REVIEWED: f"✓ {review.answer}", ReviewState.STARTED: "review started"}
    alpha = result.calibration.alpha if result and result.calibration else None
    remarks = {
        "⚠ unfamiliar": case.held and case.held.standing.unfamiliar,
        f"⚠ {result and result.misfit}": result and result.misfit,
        states.get(review.state, "not reviewed"): True,
        "demo": result and result.card.generated_tissue,
        "guided": result and result.card.zoom == Zoom.GUIDED,
        f"α {alpha}": result and result.first_alpha,
        "other model": session.worklist.is_outdated(case),
        "⚠ review not saved": case.review_file and case.review_file.unsaved,
    }
    return " · ".join(remark for remark, holds in remarks.items() if holds)


class Rows(QListWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._followed: Case | None = None
        self.cases: list[Case] = []
        self.setItemDelegate(_RowPainter(self, session))
        self.setUniformItemSizes(True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setStyleSheet("QListView { background: transparent; }")
        self.pressed.connect(lambda index: session.select(self.cases[index.row()]))
        # A large folder reports its slides far faster than they can be sorted.
        self._soon = QTimer(self, singleShot=True, interval=_REFRESH_MS, timeout=self.refresh)
        session.listed.connect(self._refresh_soon)

    def refresh(self) -> None:
        current = self._session.case
        # The open row stays in sight as results reorder the list, unless it was scrolled away.
        follow = current is not self._followed or self._in_sight(current)
        self.cases = self._session.worklist.rows()
        resize_list(self, len(self.cases))
        for index, case in enumerate(self.cases):
            parts = (case.name, state_of(case, self._session)[0], confidence_of(case))
            self.item(index).setText(
                ", ".join(filter(None, (*parts, remarks_on(case, self._session))))
            )
            self.item(index).setToolTip(
                tip(f"{self.item(index).text()}\n{case.error or case.path}")
            )
        if current in self.cases and follow:
            self.scrollToItem(self.item(self.cases.index(current)))
        self._followed = current
        self.viewport().update()

    def _in_sight(self, case: Case | None) -> bool:
        item = self.item(self.cases.index(case)) if case in self.cases else None
        return item is not None and self.viewport().rect().contains(self.visualItemRect(item))

    def _refresh_soon(self) -> None:
        if self._session.case is not self._followed:
            self.refresh()
        elif not self._soon.isActive():
            self._soon.start()


class _RowPainter(QStyledItemDelegate):
    def __init__(self, rows: Rows, session: Session) -> None:
        super().__init__(rows)
        self._session = session

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(100, max(_THUMBNAIL_PX, 3 * option.fontMetrics.height()) + 8)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        case, area = self.parent().cases[index.row()], QRectF(option.rect).adjusted(3, 4, -3, -4)
        ink, is_open = option.palette.text().color(), case is self._session.case
        painter.save()
        if is_open or option.state & QStyle.StateFlag.State_MouseOver:
            painter.fillRect(option.rect, QColor(128, 128, 128, 80 if is_open else 30))
        if is_open:
            painter.fillRect(
                QRectF(option.rect.x(), option.rect.y(), 3, option.rect.height()), QColor(SELECTED)
            )
        if case.thumbnail is not None:
            image = as_image(case.thumbnail)
            place = QRectF(image.rect())
            place.setSize(place.size() * _THUMBNAIL_PX / max(image.width(), image.height()))
            place.moveCenter(QRectF(area.x() + 2, area.y(), _THUMBNAIL_PX, area.height()).center())
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(place, image)
        left, height = area.x() + _THUMBNAIL_PX + 8, area.height() / 3
        lines = [QRectF(left, area.y() + n * height, area.right() - left, height) for n in range(3)]
        bold, small = QFont(option.font), QFont(option.font)
        bold.setBold(True)
        small.setPixelSize(11)
        _write(painter, lines[0], case.name, bold, ink, Qt.TextElideMode.ElideMiddle)
        state, (background, state_ink) = state_of(case, self._session)
        width = min(QFontMetrics(small).horizontalAdvance(state) + 10, lines[1].width() - 34)
        painter.fillRect(QRectF(left, lines[1].y() + 1, width, height - 2), QColor(background))
        _write(
            painter,
            QRectF(left + 4, lines[1].y(), width - 4, height),
            state,
            small,
            QColor(state_ink),
        )
        _write(painter, lines[1].adjusted(width + 4, 0, 0, 0), confidence_of(case), small, ink)
        _write(painter, lines[2], remarks_on(case, self._session), small, ink)
        painter.restore()


def _write(
    painter: QPainter,
    area: QRectF,
    text: str,
    font: QFont,
    ink: QColor,
    elide: Qt.TextElideMode = Qt.TextElideMode.ElideRight,
) -> None:
    painter.setFont(font)
    painter.setPen(ink)
    shortened = QFontMetrics(font).elidedText(text, elide, int(area.width()))
    painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, shortened)
