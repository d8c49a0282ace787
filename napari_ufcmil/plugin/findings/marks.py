"""Painting nodes and deposits over the slide, each with a label that opens its menu."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
import shapely
from qtpy.QtCore import QLineF, QPointF, QRectF
from qtpy.QtGui import QPainter, QTransform
from shapely.geometry.base import BaseGeometry

from ...reports.wording.findings import describe_deposit, describe_node, describe_span
from ...results.outlines import rings
from ...reviews.cases.counting import NodeCounter
from ...reviews.marks.findings import DEPOSIT_COLOUR, NODE_COLOUR, Deposit, SlideNode
from ...reviews.marks.rulers import Ruler, ruler_px
from ..canvas.painting import (
    HALO,
    Curves,
    boxes_beside,
    first_free,
    on_screen,
    paint_tag,
    tag_box,
    thin_pen,
    zoom_of,
)
from ..common.style import GROUND
from ..review.marks import paint_ruler_line
from ..review.pointer_tools import NEAR_PX
from .deposits import LEAST_RULER_REACHES

Finding = SlideNode | Deposit | Ruler
Tags = list[tuple[QRectF, Finding]]

# Below, above, left and right: where a label is tried. Places have their numbers above them.
_SIDES = np.array([(0, 1), (0, -1), (-1, 0), (1, 0)])
_NOTICES_PX = 52
_DASHES = (6, 4)


def paint_nodes(
    painter: QPainter,
    to_screen: QTransform,
    area: QRectF,
    counter: NodeCounter,
    slide: int,
    unseen: Collection[int] | None,
) -> Tags:
    """Paint a slide's nodes. One that is `unseen`, by its number, is dashed.

    None says nothing of what was seen.
    """
    tags, clear = Tags(), area.adjusted(0, _NOTICES_PX, 0, 0)
    for node in counter.slides[slide].nodes:
        is_unseen = node.number in (unseen or ())
        is_seen = unseen is not None and not is_unseen
        line = thin_pen(NODE_COLOUR, 1.5, _DASHES if is_unseen else ())
        _curves(node.shape).paint(painter, to_screen, thin_pen(HALO, 3), line)
        text = f"{describe_node(counter, slide, node)}{' ✓' * is_seen}"
        points = on_screen(shapely.get_coordinates(node.shape), to_screen)
        boxes = boxes_beside(points, tag_box(painter, QPointF(), text).size(), 3, _SIDES)
        if free := first_free(boxes, clear, [box for box, _ in tags]):
            tags.append((paint_tag(painter, free.topLeft(), text, NODE_COLOUR), node))
    return tags


def paint_deposits(
    painter: QPainter,
    to_screen: QTransform,
    area: QRectF,
    deposits: Sequence[Deposit],
    proposed: Deposit | None,
    counter: NodeCounter,
    slide: int,
    earlier: Tags,
) -> Tags:
    """Paint the confirmed deposits, and the proposed one in black and white."""
    tags, least_px = Tags(), LEAST_RULER_REACHES * NEAR_PX / zoom_of(to_screen)
    mpp = counter.slides[slide].mpp
    by_size = sorted(deposits, key=lambda each: -ruler_px(each.ruler))
    for deposit in filter(None, (proposed, *by_size)):
        colour, line = DEPOSIT_COLOUR, to_screen.map(QLineF(*deposit.ruler))
        pens = thin_pen(HALO, 3.5), thin_pen(colour, 2)
        if deposit is proposed:
            colour, pens = GROUND, (thin_pen(GROUND, 3.5), thin_pen("white", 1.5))
        _curves(deposit.outline).paint(painter, to_screen, *pens)
        # Without its ends, a ruler would only be a line across the tissue.
        if ruler_px(deposit.ruler) < least_px or not any(
            map(area.contains, (line.p1(), line.p2()))
        ):
            continue
        paint_ruler_line(painter, line, colour, handles=True)
        text = deposit.describe_size(mpp) + ", extranodal extension" * bool(deposit.extension)
        if deposit is proposed:  # what confirming it would mean must be in plain sight
            text = describe_deposit(counter, slide, deposit) + describe_span(deposit, mpp)
        box = tag_box(painter, QPointF(), text)
        left, right = sorted((line.p1(), line.p2()), key=QPointF.x)
        # Beyond an end, it hides nothing that is measured.
        corners = (
            right + QPointF(10, -box.height() / 2),
            left - QPointF(box.width() + 10, box.height() / 2),
            line.center() + QPointF(8, 8),
        )
        if free := first_free(map(box.translated, corners), area, [e for e, _ in earlier + tags]):
            tags.append((paint_tag(painter, free.topLeft(), text, colour), deposit))
    return tags


@lru_cache(maxsize=512)
def _curves(shape: BaseGeometry) -> Curves:
    return Curves(rings(shape))
