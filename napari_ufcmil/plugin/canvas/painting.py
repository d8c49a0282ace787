"""Helpers for painting over the canvas with Qt, whose lines stay equally thin at any zoom."""

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QTransform

from .viewport import Viewport


def slide_to_screen(viewport: Viewport) -> QTransform:
    """The transform from base pixels to a pane's screen pixels."""
    return QTransform(*viewport.to_screen()[:2].T.ravel().tolist())


def thin_pen(colour: str, width: int) -> QPen:
    """A pen whose width is in screen pixels, whatever the painter's transform."""
    pen = QPen(QColor(colour), width)
    pen.setCosmetic(True)
    return pen


def paint_tag(painter: QPainter, corner: QPointF, text: str, background: str = "#202020") -> None:
    """Paint a short white text on a filled box."""
    metrics = painter.fontMetrics()
    box = QRectF(corner.x(), corner.y(), metrics.horizontalAdvance(text) + 10, metrics.height() + 4)
    painter.fillRect(box, QColor(background))
    painter.setPen(QColor("white"))
    painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)
