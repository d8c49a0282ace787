"""Helpers for painting over the canvas with Qt, whose lines stay equally thin at any zoom."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import shapely
from qtpy.QtCore import QPointF, QRectF, QSizeF, Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPen, QTransform
from shapely.geometry.base import BaseGeometry

from .viewport import Viewport

# Beneath a line, so that it shows on dark tissue too
HALO = QColor(255, 255, 255, 200)
_POINTS_PER_PIECE = 48


def slide_to_screen(viewport: Viewport) -> QTransform:
    """The transform from base pixels to a pane's screen pixels."""
    return as_transform(viewport.to_screen())


def as_transform(matrix: np.ndarray) -> QTransform:
    return QTransform(*matrix[:2].T.ravel().tolist())


def thin_pen(colour: str | QColor, width: float, dashes: Sequence[float] = ()) -> QPen:
    """A pen whose width and dashes are in screen pixels, whatever the painter's transform."""
    pen = QPen(QColor(colour), width)
    pen.setCosmetic(True)
    pen.setCapStyle(Qt.PenCapStyle.FlatCap)
    if dashes:
        pen.setDashPattern([each / width for each in dashes])
    return pen


def zoom_of(to_screen: QTransform) -> float:
    """The screen pixels per base pixel."""
    return float(abs(to_screen.determinant()) ** 0.5)


def on_screen(points: np.ndarray, to_screen: QTransform) -> np.ndarray:
    """Map `[K, 2]` points from base pixels to screen pixels."""
    turn = np.array([[to_screen.m11(), to_screen.m12()], [to_screen.m21(), to_screen.m22()]])
    return points @ turn + (to_screen.dx(), to_screen.dy())


def boxes_beside(points: np.ndarray, size: QSizeF, gap: float, sides: np.ndarray) -> list[QRectF]:
    """A box on each of the `[S, 2]` sides of `[K, 2]` points on screen, beside the outermost."""
    half = np.array([size.width(), size.height()]) / 2
    corners = points[(points @ sides.T).argmax(0)] + sides * (half + gap) - half
    return [QRectF(QPointF(*each), size) for each in corners.tolist()]


def first_free(boxes: Iterable[QRectF], area: QRectF, taken: Sequence[QRectF]) -> QRectF | None:
    """The first box that lies in an area, and touches none that is taken."""
    return next((e for e in boxes if area.contains(e) and not any(map(e.intersects, taken))), None)


def tag_box(painter: QPainter, corner: QPointF, text: str) -> QRectF:
    metrics = painter.fontMetrics()
    return QRectF(
        corner.x(), corner.y(), metrics.horizontalAdvance(text) + 12, metrics.height() + 4
    )


def paint_tag(painter: QPainter, corner: QPointF, text: str, background: str) -> QRectF:
    """Paint a short white text on a filled box, and return the box."""
    box = tag_box(painter, corner, text)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(background))
    painter.drawRoundedRect(box, 4, 4)
    painter.setPen(QColor("white"))
    painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)
    return box


class Curves:
    """Closed lines in base pixels, cut into pieces so that only those on screen are stroked.

    Each line is `[K, 2]`, and ends at its first point. `rounded` ones have their corners cut.
    """

    def __init__(self, lines: Sequence[np.ndarray], rounded: bool = False) -> None:
        self._rounded, overlap = rounded, 1 + rounded
        # A rounded line runs between the middles of its sides, and so needs its first one twice.
        lines = [np.vstack([line, line[1:overlap]]) for line in lines]
        starts = [
            (number, start)
            for number, line in enumerate(lines)
            for start in range(0, len(line) - overlap, _POINTS_PER_PIECE)
        ]
        self._pieces = [lines[n][at : at + _POINTS_PER_PIECE + overlap] for n, at in starts]
        self._lines, self._line_of = lines, [number for number, _ in starts]
        self._along: dict[BaseGeometry, set[int]] = {}
        self._boxes = np.reshape([(each.min(0), each.max(0)) for each in self._pieces], (-1, 4))
        self._paths: dict[int, QPainterPath] = {}

    def lines_along(self, shape: BaseGeometry, reach: float) -> set[int]:
        """The indices of the lines that lie mostly within `reach` of a shape."""
        if shape not in self._along:
            shapely.prepare(shape)
            touching = shapely.dwithin(shape, shapely.box(*self._boxes.T), reach)
            self._along[shape] = {
                number
                for number in {self._line_of[n] for n in np.flatnonzero(touching)}
                if shapely.dwithin(shape, shapely.points(self._lines[number]), reach).mean() > 0.8
            }
        return self._along[shape]

    def paint(
        self, painter: QPainter, to_screen: QTransform, *pens: QPen, without: Collection[int] = ()
    ) -> None:
        """Stroke the lines with each pen in turn, `without` those of some indices."""
        seen = to_screen.inverted()[0].mapRect(QRectF(painter.window().adjusted(-4, -4, 4, 4)))
        left, top, right, bottom = self._boxes.T
        across, down = (right >= seen.left()) & (left <= seen.right()), bottom >= seen.top()
        shown = np.flatnonzero(across & down & (top <= seen.bottom())).tolist()
        paths = [
            to_screen.map(self._path(index))
            for index in shown
            if self._line_of[index] not in without
        ]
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
