"""Painting a review over the slide: its outlines, decided regions and rulers."""

from collections.abc import Iterable
from functools import lru_cache

import shapely
from qtpy.QtCore import QLineF, QPointF, QRectF
from qtpy.QtGui import QPainter, QPainterPath, QPolygonF, QTransform

from ...results.regions import Region
from ...reviews.review import DECISIONS, REDRAWN, RULER_COLOUR, Review, Ruler, ruler_length
from ...reviews.strokes import COLOURS, Stroke, StrokeKind
from ..canvas.painting import paint_tag, thin_pen

DECISION_COLOURS = {
    "confirmed": COLOURS[StrokeKind.LESION],
    "rejected": COLOURS[StrokeKind.NOT_LESION],
    REDRAWN: COLOURS[StrokeKind.LESION],
    "": "#101010",
}


def paint_regions(
    painter: QPainter, to_screen: QTransform, review: Review, current: Region | None
) -> None:
    """Outline the regions that were decided on, and more boldly the one that the tour is at."""
    decided = {wkt: DECISIONS[yes] for wkt, yes in review.regions.items()}
    for wkt, decision in (({current.wkt: ""} if current else {}) | decided).items():
        width = 3 if current and wkt == current.wkt else 2
        _paint_outline(painter, to_screen, wkt, DECISION_COLOURS[decision], width)


def paint_strokes(painter: QPainter, to_screen: QTransform, strokes: Iterable[Stroke]) -> None:
    for stroke in strokes:
        _paint_outline(painter, to_screen, stroke.wkt, COLOURS[stroke.kind], 2)


def _paint_outline(
    painter: QPainter, to_screen: QTransform, wkt: str, colour: str, width: int
) -> None:
    if to_screen.mapRect(_outline(wkt).boundingRect()).intersects(QRectF(painter.viewport())):
        path = to_screen.map(_outline(wkt))
        painter.strokePath(path, thin_pen("white", width + 2))
        painter.strokePath(path, thin_pen(colour, width))


def paint_rulers(
    painter: QPainter, to_screen: QTransform, rulers: Iterable[Ruler], mpp: float | None
) -> None:
    for ruler in rulers:
        line = to_screen.map(QLineF(*ruler))
        tick = line.normalVector().unitVector() if line.length() else QLineF()
        reach = 6 * (tick.p2() - tick.p1())
        lines = [line, *(QLineF(end - reach, end + reach) for end in (line.p1(), line.p2()))]
        for colour, width in (("white", 4), (RULER_COLOUR, 2)):
            painter.setPen(thin_pen(colour, width))
            painter.drawLines(lines)
        paint_tag(painter, line.center() + QPointF(8, 8), ruler_length(ruler, mpp), RULER_COLOUR)


@lru_cache(maxsize=2**16)  # above the outlines of a slide, or each paint would make them all anew
def _outline(wkt: str) -> QPainterPath:
    path = QPainterPath()
    for ring in shapely.get_rings(shapely.get_parts(shapely.from_wkt(wkt))):
        path.addPolygon(QPolygonF([QPointF(*xy) for xy in shapely.get_coordinates(ring).tolist()]))
    return path
