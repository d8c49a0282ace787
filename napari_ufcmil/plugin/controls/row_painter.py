"""How a row of the worklist is drawn: a name, a coloured state, and remarks."""

from qtpy.QtCore import QModelIndex, QRectF, QSize, Qt
from qtpy.QtGui import QColor, QFont, QFontMetrics, QPainter
from qtpy.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from ...reviews.entry import Entry
from ..session import Session
from ..widgets import SELECTED, as_image
from .row_words import RowWords, words_of

_THUMBNAIL_PX, _INDENT_PX, _MOST_DETAIL_PX = 56, 10, 110
_GREY, _PICKED = (128, 128, 128), (86, 180, 233, 90)


class RowPainter(QStyledItemDelegate):
    def __init__(self, rows: QListView, session: Session) -> None:
        super().__init__(rows)
        self._session = session

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(100, max(_THUMBNAIL_PX, 3 * option.fontMetrics.height()) + 8)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        row, whole = self.parent().rows[index.row()], QRectF(option.rect)
        area, words = whole.adjusted(5, 4, -3, -4), words_of(row, self._session)
        if words.tells:
            row.note_sighting()
        row.note_own_answer()
        painter.save()
        if self.parent().is_picked(row):
            painter.fillRect(whole, QColor(*_PICKED))
        elif option.state & QStyle.StateFlag.State_MouseOver:
            painter.fillRect(whole, QColor(*_GREY, 30))
        if row is self._session.entry:
            painter.fillRect(whole, QColor(*_GREY, 80))
            painter.fillRect(QRectF(whole.x(), whole.y(), 3, whole.height()), QColor(SELECTED))
        if isinstance(row, Entry):
            area.adjust(_INDENT_PX * bool(row.patient), 0, 0, 0)
            _draw_thumbnail(painter, area, row)
            area.adjust(_THUMBNAIL_PX + 6, 0, 0, 0)
        else:
            painter.fillRect(whole.adjusted(0, 2, 0, 0), QColor(*_GREY, 45))
            painter.fillRect(QRectF(whole.x(), whole.y() + 1, whole.width(), 1), QColor(*_GREY))
        _draw_words(painter, area, words, option)
        painter.restore()


def _draw_thumbnail(painter: QPainter, area: QRectF, entry: Entry) -> None:
    if entry.thumbnail is not None:
        image = as_image(entry.thumbnail)
        place = QRectF(image.rect())
        place.setSize(place.size() * _THUMBNAIL_PX / max(image.width(), image.height()))
        place.moveCenter(QRectF(area.x(), area.y(), _THUMBNAIL_PX, area.height()).center())
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(place, image)


def _draw_words(
    painter: QPainter, area: QRectF, words: RowWords, option: QStyleOptionViewItem
) -> None:
    left, height, ink = area.x(), area.height() / 3, option.palette.text().color()
    lines = [QRectF(left, area.y() + n * height, area.width(), height) for n in range(3)]
    bold, small = QFont(option.font), QFont(option.font)
    bold.setBold(True)
    small.setPixelSize(11)
    _write(painter, lines[0], words.name, bold, ink, Qt.TextElideMode.ElideMiddle)
    state, (background, state_ink), metrics = words.state, words.colours, QFontMetrics(small)
    room = area.width() - min(metrics.horizontalAdvance(words.detail) + 6, _MOST_DETAIL_PX)
    width = min(metrics.horizontalAdvance(state) + 10, room)
    painter.fillRect(QRectF(left, lines[1].y() + 1, width, height - 2), QColor(background))
    badge = QRectF(left + 4, lines[1].y(), width - 4, height)
    _write(painter, badge, state, small, QColor(state_ink))
    _write(painter, lines[1].adjusted(width + 4, 0, 0, 0), words.detail, small, ink)
    _write(painter, lines[2], words.remarks, small, ink)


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
