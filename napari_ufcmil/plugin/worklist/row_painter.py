"""Painting one row of the worklist: a thumbnail, a name, a coloured badge, and remarks."""

import numpy as np
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QFont, QFontMetrics, QPainter
from qtpy.QtWidgets import QStyle, QStyleOptionViewItem

from ...worklist.views import SlideView
from ..common.style import INK, MUTED_INK
from ..common.widgets import SELECTED_COLOUR, as_image
from .row_text import RowText

_THUMBNAIL_PX, _INDENT_PX = 48, 6
_GREY, _PICKED = (128, 128, 128), (86, 180, 233, 90)


def row_height(option: QStyleOptionViewItem) -> int:
    return max(_THUMBNAIL_PX, 3 * option.fontMetrics.height()) + 12


def paint_row(
    painter: QPainter,
    option: QStyleOptionViewItem,
    text: RowText,
    slide: SlideView | None,
    is_open: bool,
    is_picked: bool,
) -> None:
    """Paint a slide's row or, without a `slide`, the heading of a case."""
    whole = QRectF(option.rect)
    area = whole.adjusted(10, 5, -4, -5)
    painter.save()
    if is_picked:
        painter.fillRect(whole, QColor(*_PICKED))
    elif option.state & QStyle.StateFlag.State_MouseOver:
        painter.fillRect(whole, QColor(*_GREY, 30))
    if is_open:
        painter.fillRect(whole, QColor(*_GREY, 60))
        painter.fillRect(QRectF(whole.x(), whole.y(), 3, whole.height()), QColor(SELECTED_COLOUR))
    if slide:
        area.adjust(_INDENT_PX if slide.patient else 0, 0, 0, 0)
        if slide.thumbnail is not None:
            _draw_thumbnail(painter, area, slide.thumbnail)
        area.adjust(_THUMBNAIL_PX + 8, 0, 0, 0)
    else:
        painter.fillRect(whole.adjusted(0, 2, 0, 0), QColor(*_GREY, 45))
        painter.fillRect(QRectF(whole.x(), whole.y() + 1, whole.width(), 1), QColor(*_GREY))
    _draw_lines(painter, area, text, option)
    painter.restore()


def _draw_thumbnail(painter: QPainter, area: QRectF, thumbnail: np.ndarray) -> None:
    image = as_image(thumbnail)
    place = QRectF(image.rect())
    place.setSize(place.size() * _THUMBNAIL_PX / max(image.width(), image.height()))
    place.moveCenter(QRectF(area.x(), area.y(), _THUMBNAIL_PX, area.height()).center())
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
    painter.drawImage(place, image)


def _draw_lines(
    painter: QPainter, area: QRectF, text: RowText, option: QStyleOptionViewItem
) -> None:
    bold, small = QFont(option.font), QFont(option.font)
    bold.setBold(True)
    small.setPixelSize(11)
    (state, (background, state_ink)), metrics = text.badge, QFontMetrics(small)
    width = min(metrics.horizontalAdvance(state) + 10, area.width())
    if width + 4 + metrics.horizontalAdvance(text.detail) >= area.width():
        remarks = " · ".join(filter(None, (text.detail, text.remarks)))
        # A warning must not be pushed out of sight.
        text = text._replace(detail="", remarks=text.remarks if "⚠" in remarks else remarks)
    left, height, ink = area.x(), area.height() / 3, QColor(INK)
    top = area.y() + (0 if text.remarks else height / 2)
    lines = [QRectF(left, top + n * height, area.width(), height) for n in range(3)]
    _write(painter, lines[0], text.name, bold, ink, Qt.TextElideMode.ElideMiddle)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(background))
    painter.drawRoundedRect(QRectF(left, lines[1].y() + 0.5, width, height - 1), 4, 4)
    badge = QRectF(left + 4, lines[1].y(), width - 4, height)
    _write(painter, badge, state, small, QColor(state_ink))
    _write(painter, lines[1].adjusted(width + 4, 0, 0, 0), text.detail, small, ink)
    _write(painter, lines[2], text.remarks, small, QColor(MUTED_INK))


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
