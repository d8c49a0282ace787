"""Helpers for painting over the canvas with Qt, whose lines stay equally thin at any zoom."""

from collections.abc import Sequence

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPen, QTransform

from .viewport import Viewport

_POINTS_PER_PIECE = 48


def slide_to_screen(viewport: Viewport) -> QTransform:
    """The transform from base pixels to a pane's screen pixels."""
    return QTransform(*viewport.to_screen()[:2].T.ravel().tolist())


def thin_pen(colour: str | QColor, width: float, dashes: Sequence[float] = ()) -> QPen:
    """A pen whose width and dashes are in screen pixels, whatever the painter's transform."""
    pen = QPen(QColor(colour), width)
    pen.setCosmetic(True)
    pen.setCapStyle(Qt.PenCapStyle.FlatCap)
    if dashes:
        pen.setDashPattern([each / width for each in dashes])
    return pen


def paint_tag(painter: QPainter, corner: QPointF, text: str, background: str = "#202020") -> None:
    """Paint a short white text on a filled box."""
    metrics = painter.fontMetrics()
    box = QRectF(corner.x(), corner.y(), metrics.horizontalAdvance(text) + 12, metrics.height() + 4)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(background))
    painter.drawRoundedRect(box, 4, 4)
    painter.setPen(QColor("white"))
    painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)


class Curves:
    """Closed lines in base pixels, cut into pieces so that only those on screen are stroked.

    Each line is `[K, 2]`, and ends at its first point. `rounded` ones have their corners cut.
    """

    def __init__(self, lines: Sequence[np.ndarray], rounded: bool = False) -> None:
        self._rounded, overlap = rounded, 1 + rounded
        # A rounded line runs between the middles of its sides, and so needs its first one twice.
        lines = [np.vstack([line, line[1:overlap]]) for line in lines]
        self._pieces = [
            line[start : start + _POINTS_PER_PIECE + overlap]
            for line in lines
            for start in range(0, len(line) - overlap, _POINTS_PER_PIECE)
        ]
        self._boxes = np.reshape([(each.min(0), each.max(0)) for each in self._pieces], (-1, 4))
        self._paths: dict[int, QPainterPath] = {}

    def paint(self, painter: QPainter, to_screen: QTransform, *pens: QPen) -> None:
        """Stroke the lines with each pen in turn."""
        seen = to_screen.inverted()[0].mapRect(QRectF(painter.window().adjusted(-4, -4, 4, 4)))
        left, top, right, bottom = self._boxes.T
        across, down = (right >= seen.left()) & (left <= seen.right()), bottom >= seen.top()
        shown = np.flatnonzero(across & down & (top <= seen.bottom())).tolist()
        paths = [to_screen.map(self._path(index)) for index in shown]
        for pen in pens:
            for path in paths:
                painter.strokePath(path, pen)

    def _path(self, index: int) -> QPainterPath:
        if index not in self._paths:
            points = self._pieces[index]
            ends = ((points[:-1] + points[1:]) / 2 if self._rounded else points).tolist()
            path = self._paths[index] = QPainterPath(QPointF(*ends[0]))
            for corner, end in zip(points[1:].tolist(), ends[1:], strict=False):
                path.quadTo(*corner, *end) if self._rounded else path.lineTo(*end)
        return self._paths[index]
