"""The worklist's rows: a thumbnail, the verdict with its confidence, and the review's state."""

from qtpy.QtCore import QModelIndex, QRectF, QSize, Qt, QTimer
from qtpy.QtGui import QColor, QFont, QFontMetrics, QPainter
from qtpy.QtWidgets import (
    QListWidget,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from ...base.errors import MissingSlideError, NoTissueError, ScaleError
from ...base.settings import Zoom
from ...results import ruling
from ...results.review import UNSURE, ReviewState
from ...results.summary import OUTCOME_COLOURS, WITHOUT_VERDICT, Outcome, percent
from ...uncertainty.promises import in_100
from ...worklist.entry import Entry, State
from ...worklist.worklist import outcome_of
from ..session import Session
from ..widgets import FAILED_COLOURS, SELECTED, WAITING_COLOURS, as_image, resize_list, tip

_THUMBNAIL_PX = 56
_REFRESH_MS = 100
_FAILURES = {
    MissingSlideError.status: "File missing",
    NoTissueError.status: "No tissue",
    ScaleError.status: "Check the scale",
}


def state_of(entry: Entry, session: Session) -> tuple[str, tuple[str, str]]:
    """A few words, with their background and ink."""
    if entry.held and session.worklist.blind:
        return "Hidden", WAITING_COLOURS
    if entry.held:
        return entry.held.standing.headline, OUTCOME_COLOURS[entry.held.standing.outcome]
    if entry.error:
        return _FAILURES.get(entry.error.status, "Failed"), FAILED_COLOURS
    if entry is session.background.analysing:
        return "Analysing…", WAITING_COLOURS
    waits = entry.state == State.NEW or (session.worklist.model and not session.background.paused)
    return "Waiting" if waits else "Not analysed", WAITING_COLOURS


def confidence_of(entry: Entry, session: Session) -> str:
    if entry.held is None or session.worklist.blind:
        return ""
    standing = entry.held.standing
    # Without a verdict, a bare percentage would not say of what.
    named = f" {standing.likeliest}" if standing.outcome in WITHOUT_VERDICT else ""
    return f"{percent(standing.confidence)}{named}"


def remarks_on(entry: Entry, session: Session) -> str:
    review, held = entry.review, None if session.worklist.blind else entry.held
    result, answer = held.scores if held else None, review.verdict_among(session.classes) or UNSURE
    states = {ReviewState.REVIEWED: f"✓ {answer}", ReviewState.STARTED: "review started"}
    alpha = result.calibration.alpha if result and result.calibration else None
    misfit = result and ruling.misfit(result)
    remarks = {
        "⚠ unfamiliar": held and held.standing.unfamiliar,
        f"⚠ {misfit}": misfit,
        states.get(review.state, "not reviewed"): True,
        "earlier review": entry.review_file and entry.review_file.nameless,
        "demo": result and result.card.generated_tissue,
        "quick scan": result and result.card.zoom == Zoom.GUIDED,
        in_100(alpha or 0): result and result.first_alpha,
        "other model": session.worklist.is_outdated(entry),
        "⚠ review not saved": entry.review_file and entry.review_file.unsaved,
    }
    return " · ".join(remark for remark, holds in remarks.items() if holds)


class Rows(QListWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._followed: Entry | None = None
        self.entries: list[Entry] = []
        self.setItemDelegate(_RowPainter(self, session))
        self.setUniformItemSizes(True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setStyleSheet("QListView { background: transparent; }")
        self.pressed.connect(lambda index: session.select(self.entries[index.row()]))
        # A large folder reports its slides far faster than they can be sorted.
        self._soon = QTimer(self, singleShot=True, interval=_REFRESH_MS, timeout=self.refresh)
        session.listed.connect(self._refresh_soon)

    def refresh(self) -> None:
        current = self._session.entry
        # The open row stays in sight as results reorder the list, unless it was scrolled away.
        follow = current is not self._followed or self._in_sight(current)
        self.entries = self._session.worklist.rows()
        resize_list(self, len(self.entries))
        for index, entry in enumerate(self.entries):
            parts = (
                entry.name,
                state_of(entry, self._session)[0],
                confidence_of(entry, self._session),
            )
            self.item(index).setText(
                ", ".join(filter(None, (*parts, remarks_on(entry, self._session))))
            )
            self.item(index).setToolTip(
                tip(f"{self.item(index).text()}\n{entry.error or entry.path}")
            )
        if current in self.entries and follow:
            self.scrollToItem(self.item(self.entries.index(current)))
        self._followed = current
        self.viewport().update()

    def _in_sight(self, entry: Entry | None) -> bool:
        item = self.item(self.entries.index(entry)) if entry in self.entries else None
        return item is not None and self.viewport().rect().contains(self.visualItemRect(item))

    def _refresh_soon(self) -> None:
        if self._session.entry is not self._followed:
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
        entry, area = self.parent().entries[index.row()], QRectF(option.rect).adjusted(3, 4, -3, -4)
        ink, is_open = option.palette.text().color(), entry is self._session.entry
        painter.save()
        if is_open or option.state & QStyle.StateFlag.State_MouseOver:
            painter.fillRect(option.rect, QColor(128, 128, 128, 80 if is_open else 30))
        if is_open:
            painter.fillRect(
                QRectF(option.rect.x(), option.rect.y(), 3, option.rect.height()), QColor(SELECTED)
            )
        if entry.thumbnail is not None:
            image = as_image(entry.thumbnail)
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
        _write(painter, lines[0], entry.name, bold, ink, Qt.TextElideMode.ElideMiddle)
        state, (background, state_ink) = state_of(entry, self._session)
        confidence, metrics = confidence_of(entry, self._session), QFontMetrics(small)
        state = state.partition(":")[0] if outcome_of(entry) == Outcome.NOT_CALIBRATED else state
        room = lines[1].width() - min(metrics.horizontalAdvance(confidence) + 6, 110)
        width = min(metrics.horizontalAdvance(state) + 10, room)
        if confidence:
            entry.note_sighting()
        painter.fillRect(QRectF(left, lines[1].y() + 1, width, height - 2), QColor(background))
        _write(
            painter,
            QRectF(left + 4, lines[1].y(), width - 4, height),
            state,
            small,
            QColor(state_ink),
        )
        _write(painter, lines[1].adjusted(width + 4, 0, 0, 0), confidence, small, ink)
        _write(painter, lines[2], remarks_on(entry, self._session), small, ink)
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
