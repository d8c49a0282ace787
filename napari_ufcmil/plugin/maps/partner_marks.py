"""Painting what ties two panes together: the marks of the other slide, the mouse, and matches.

The other slide's marks are dashed: they show where to look, and say nothing of this section.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import shapely
from qtpy.QtCore import QLineF, QPoint, QPointF, QRectF, Qt
from qtpy.QtGui import QPainter, QTransform
from shapely.geometry.base import BaseGeometry

from ...results.outlines import rings
from ...results.regions import Region
from ...reviews.marks.findings import DEPOSIT_COLOUR, NODE_COLOUR, Deposit, SlideNode
from ...reviews.marks.strokes import COLOURS, StrokeKind
from ...reviews.review import Review
from ...slide.alignment.mapping import Alignment
from ...worklist.checklist import Place
from ...worklist.pairs import carried
from ..canvas.painting import HALO, Curves, on_screen, paint_tag, thin_pen
from ..common.style import GROUND
from ..common.widgets import ACCENT_COLOUR

_DASHES = (6, 6)
_CROSS_PX, _TITLE_CORNER = 9, QPoint(8, 54)


def paint_others_marks(
    painter: QPainter,
    to_screen: QTransform,
    alignment: Alignment,
    review: Review,
    nodes: Sequence[SlideNode],
    proposed: Deposit | None = None,
) -> None:
    """Paint another slide's nodes, deposits and outlines. `alignment` leads from that slide."""
    lines = [
        (NODE_COLOUR, [each.wkt for node in nodes for each in node.sections]),
        (DEPOSIT_COLOUR, [each.wkt for each in review.deposits if each.wkt]),
        *((COLOURS[k], [e.wkt for e in review.strokes if e.kind == k]) for k in StrokeKind),
        (GROUND, [proposed.wkt] if proposed else []),
    ]
    for colour, outlines in (each for each in lines if each[1]):
        pens = thin_pen(HALO, 3), thin_pen(colour, 2, _DASHES)
        _curves(alignment, tuple(outlines)).paint(painter, to_screen, *pens)


def carried_places(alignment: Alignment, places: Collection[Place]) -> dict[Place, Place]:
    """Each place as it lies on the other slide, with the place itself."""
    moved = ((_region(alignment, each.region), each) for each in places)
    return {replace(place, region=region): place for region, place in moved if region}


def paint_cross(painter: QPainter, at: QPointF) -> None:
    """Paint where the mouse is, in a pane that it is not in. The middle is left clear."""
    for pen in (thin_pen("white", 4), thin_pen(GROUND, 2)):
        painter.setPen(pen)
        for step in (QPointF(1, 0), QPointF(-1, 0), QPointF(0, 1), QPointF(0, -1)):
            painter.drawLine(QLineF(at + step * 4, at + step * (4 + _CROSS_PX)))


def paint_matches(painter: QPainter, to_screen: QTransform, points: np.ndarray) -> None:
    """Paint one side's `[K, 2]` matching points, with their numbers."""
    for number, point in enumerate(on_screen(points, to_screen).tolist(), 1):
        paint_tag(painter, QPointF(*point) + QPointF(6, 6), str(number), ACCENT_COLOUR)
        painter.drawEllipse(QPointF(*point), 4, 4)


def paint_title(painter: QPainter, area: QRectF, text: str, colour: str) -> QRectF:
    """Paint a pane's title in its top left corner, below the tools."""
    room = int(area.width()) - 2 * _TITLE_CORNER.x() - 12
    text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, room)
    return paint_tag(painter, area.topLeft() + QPointF(_TITLE_CORNER), text, colour)


@lru_cache(maxsize=64)
def _curves(alignment: Alignment, outlines: tuple[str, ...]) -> Curves:
    return Curves(rings([_carried(alignment, each) for each in outlines]))


@lru_cache(maxsize=1024)
def _carried(alignment: Alignment, wkt: str) -> BaseGeometry:
    return carried(alignment, shapely.from_wkt(wkt))


@lru_cache(maxsize=1024)
def _region(alignment: Alignment, region: Region) -> Region | None:
    outline = carried(alignment, region.outline.convex_hull)
    return None if outline.is_empty else Region(outline, region.kind)
