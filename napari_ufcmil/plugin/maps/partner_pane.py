"""The partner's pane: its tissue and its marks, with the open slide's places."""

from collections.abc import Callable

import numpy as np
from qtpy.QtCore import QPointF, QRectF
from qtpy.QtGui import QColor, QPainter, QTransform

from ...slide.slide import WholeSlide
from ...worklist.views import SlideView
from ..canvas.controller import CanvasController
from ..canvas.painting import as_transform, thin_pen
from ..canvas.viewport import Point, Viewport
from ..common.style import GLASS, GROUND
from ..common.tasks import TaskManager
from ..common.widgets import ACCENT_COLOUR
from ..findings.marks import paint_deposits, paint_nodes
from ..partner.controller import PartnerController
from ..places.marks import Badges, in_view, paint_places
from ..places.tour import TourController
from ..review.drawing import MATCH, DrawingController
from ..review.marks import paint_rulers, paint_strokes
from ..review.nodes import NodeController
from ..worklist.controller import WorklistController
from . import partner_marks as marks
from .panes import own_area, partner_area
from .tissue_picture import TissuePicture

_WARNING_COLOUR = "#8a5a00"
# Points over the middle of the view, as shares of it. One alone could lie beside a speck of dust.
_MIDDLE = np.reshape(np.mgrid[-2:3, -2:3].T, (-1, 2)) / 8


class PartnerPane:
    """Paints the partner, and what the open slide's pane shows of it.

    Attributes:
        title: Where the partner's title was painted. A click there opens that slide.
    """

    def __init__(
        self,
        worklist: WorklistController,
        canvas: CanvasController,
        partner: PartnerController,
        drawing: DrawingController,
        tour: TourController,
        nodes: NodeController,
        tasks: TaskManager,
        redraw: Callable[[], object],
    ) -> None:
        self._worklist, self._canvas, self._partner = worklist, canvas, partner
        self._drawing, self._tour, self._nodes = drawing, tour, nodes
        self._tasks, self._redraw = tasks, redraw
        self._pictures: dict[WholeSlide, TissuePicture] = {}
        self.title = QRectF()
        partner.changed.connect(self._follow_partner)

    @property
    def is_sharp(self) -> bool:
        """Whether the partner's view has been read from its slide."""
        return bool((picture := self._picture(1 - self._partner.side)) and picture.is_sharp)

    def point_at(self, position: QPointF) -> Point | None:
        """The point of the partner at a position on screen; None outside its pane."""
        viewport = self._canvas.viewport
        area = partner_area(viewport) if viewport else None
        return (
            _point_in(self._to_screen(area), position) if area and area.contains(position) else None
        )

    def paint_under_own(self, painter: QPainter, viewport: Viewport, to_screen: QTransform) -> None:
        """Paint what lies beneath the open slide's own marks."""
        partner, hidden = self._partner, self._canvas.choice.hidden
        if self._canvas.shows_last_slide and (picture := self._picture(partner.side)):
            picture.paint(painter, to_screen, own_area(viewport), viewport.viewed.tone)
        if partner.slide and partner.way_back and not hidden:
            counter, index = self._nodes.counter_of(partner.slide)
            nodes = () if self._nodes.nodes else counter.slides[index].nodes
            review = partner.slide.review
            marks.paint_others_marks(painter, to_screen, partner.way_back, review, nodes)

    def paint(
        self, painter: QPainter, viewport: Viewport, own: QTransform, mouse: QPointF | None
    ) -> Badges:
        """Paint the pane, and return its badges. `own` takes the open slide to the screen."""
        partner, badges, self.title = self._partner, Badges(), QRectF()
        if viewport.side_by_side or not (partner.slide and (current := self._worklist.current)):
            return badges
        area = partner_area(viewport)
        to_screen = self._to_screen(area) if area else None
        is_on_partner = bool(area and mouse and area.contains(mouse))
        at = _point_in(to_screen if is_on_partner else own, mouse)
        if not viewport.covered:
            painter.setClipRect(own_area(viewport))
            self._paint_ties(painter, own, partner.side, at if is_on_partner else None)
            marks.paint_title(painter, own_area(viewport), current.name, ACCENT_COLOUR)
        if area is None:
            return badges
        painter.setClipRect(area)
        painter.fillRect(area, QColor(GLASS))
        if to_screen and (picture := self._picture(1 - partner.side)):
            picture.paint(painter, to_screen, area, viewport.viewed.tone)
            if not self._canvas.choice.hidden:
                badges = self._paint_marks(painter, viewport, to_screen, area, own, partner.slide)
            self._paint_ties(painter, to_screen, 1 - partner.side, None if is_on_partner else at)
        problem = self._problem(viewport)
        text = f"{partner.slide.name}: {problem or 'click here to read it'}"
        self.title = marks.paint_title(painter, area, text, _WARNING_COLOUR if problem else GROUND)
        if viewport.is_halved:
            painter.setPen(thin_pen(GROUND, 4))
            x = viewport.pane_size[0]
            painter.drawLine(QPointF(x, 0), QPointF(x, area.height()))
        return badges

    def _paint_marks(
        self,
        painter: QPainter,
        viewport: Viewport,
        to_screen: QTransform,
        area: QRectF,
        own: QTransform,
        slide: SlideView,
    ) -> Badges:
        counter, index = self._nodes.counter_of(slide)
        review, tour, alignment = slide.review, self._tour, self._partner.alignment
        if alignment:
            nodes = () if counter.slides[index].nodes else self._nodes.nodes
            others = self._worklist.review, nodes, tour.proposed
            marks.paint_others_marks(painter, to_screen, alignment, *others)
        paint_strokes(painter, to_screen, review.strokes)
        tags = paint_nodes(painter, to_screen, area, counter, index, None)
        tags += paint_deposits(
            painter, to_screen, area, review.deposits, None, counter, index, tags
        )
        paint_rulers(painter, to_screen, review.rulers, slide.scale)
        if not alignment:
            return []
        # Pieces have moved, so a place beyond the open slide's pane may lie in this one.
        reach = area.width()
        near = own_area(viewport).adjusted(-reach, -reach, reach, reach)
        places = marks.carried_places(alignment, in_view(tour.stops, tour.current, own, near))
        current = next((each for each in places if places[each] == tour.current), None)
        outlined = {each.region.key for each in places}  # a solid line would be this slide's own
        labels = [box for box, _ in tags]
        badges = paint_places(
            painter, to_screen, area, [*places], current, slide.scale, outlined, labels
        )
        return [(box, places[each]) for box, each in badges]

    def _paint_ties(
        self, painter: QPainter, to_screen: QTransform, side: int, mouse: Point | None
    ) -> None:
        """Paint a side's matching points, and where the `mouse` on the other slide lies on it."""
        partner = self._partner
        way = partner.way_back if side == partner.side else partner.alignment
        if mouse and way and way.covers(np.array(mouse))[0]:
            marks.paint_cross(painter, to_screen.map(QPointF(*way.to_moving(np.array(mouse))[0])))
        if self._drawing.tool == MATCH:
            first = [partner.clicked[1]] if partner.clicked and partner.clicked[0] == side else []
            marks.paint_matches(painter, to_screen, np.vstack([partner.matches[:, side], *first]))

    def _problem(self, viewport: Viewport) -> str:
        partner = self._partner
        if partner.alignment is None:
            return "aligning…" if partner.is_aligning else "not aligned"
        is_matched = partner.alignment.covers(viewport.field().points(_MIDDLE)).mean() > 0.5
        return "" if is_matched else "this piece is not aligned"

    def _to_screen(self, area: QRectF) -> QTransform | None:
        matrix = self._partner.to_screen()
        return (
            None if matrix is None else as_transform(matrix) * QTransform.fromTranslate(area.x(), 0)
        )

    def _picture(self, side: int) -> TissuePicture | None:
        sources = self._partner.sources
        return self._pictures.get(sources[side]) if sources else None

    def _follow_partner(self) -> None:
        sources = self._partner.sources
        for slide in self._pictures.keys() - {*sources}:
            self._pictures.pop(slide).close()
        for slide in {*sources} - self._pictures.keys():
            self._pictures[slide] = TissuePicture(slide, None, self._redraw, self._tasks)
        self._redraw()


def _point_in(to_screen: QTransform | None, position: QPointF | None) -> Point | None:
    if to_screen is None or position is None:
        return None
    point = to_screen.inverted()[0].map(position)
    return point.x(), point.y()
