"""The transparent widget over napari's canvas, which paints lines, numbers and panes.

These are not napari layers, which would be slow to add, and whose lines would widen with the zoom.
"""

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QTransform
from qtpy.QtWidgets import QWidget

from ...base import units
from ...reports.combined_map import CombinedMap
from ...results.result import Result
from ...reviews.marks.rulers import Ruler
from ...worklist.checklist import Place
from ..canvas.controller import CanvasController
from ..canvas.map_choice import is_high_power
from ..canvas.painting import paint_tag, slide_to_screen
from ..canvas.slide_maps import AnyMap, SlideMaps
from ..canvas.viewport import Point, Viewport
from ..common.style import GLASS, GROUND
from ..common.tasks import TaskManager
from ..findings.deposits import DepositController
from ..findings.marks import Finding, Tags, paint_deposits, paint_nodes
from ..partner.controller import PartnerController
from ..places.marks import Badges, paint_places
from ..places.tour import TourController
from ..places.trail import TrailController
from ..review.colleagues import ColleagueMarks
from ..review.drawing import DrawingController
from ..review.marks import paint_colleague, paint_rulers, paint_strokes, paint_trace
from ..review.nodes import NodeController
from ..worklist.controller import WorklistController
from .bands import paint_bands
from .marks import MapMarks, hatches_glass
from .panes import Pane, own_area, paint_map, panes_of
from .partner_pane import PartnerPane
from .tissue_picture import TissuePicture

_LONGEST_BAR_PX = 110


class Overlay(QWidget):
    """Paints over the slide. It never takes the mouse.

    Attributes:
        pointer: Where the mouse is on the slide, which every pane shows side by side.
        mouse: Where it is on screen.
    """

    def __init__(
        self,
        parent: QWidget,
        worklist: WorklistController,
        canvas: CanvasController,
        drawing: DrawingController,
        tour: TourController,
        colleagues: ColleagueMarks,
        nodes: NodeController,
        deposits: DepositController,
        trail: TrailController,
        partner: PartnerController,
        tasks: TaskManager,
    ) -> None:
        super().__init__(parent)
        self._worklist, self._canvas, self._drawing = worklist, canvas, drawing
        self._tour, self._colleagues = tour, colleagues
        self._nodes, self._deposits, self._trail = nodes, deposits, trail
        self._tags: Tags = []
        self._marks: dict[Result, MapMarks] = {}
        self._tasks = tasks
        self._picture: TissuePicture | None = None
        self.partner_pane = PartnerPane(
            worklist, canvas, partner, drawing, tour, nodes, tasks, self.update
        )
        self._hidden_rulers: tuple[Ruler, ...] | None = None
        self._badges: Badges = []
        self.pointer: Point | None = None
        self.mouse: QPointF | None = None
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent; font-size: 12px;")
        canvas.map_changed.connect(self._refresh)
        worklist.slide_closing.connect(self._drop_picture)
        changes = (colleagues.changed, trail.changed, drawing.changed, worklist.slide_changed)
        for signal in (canvas.moved, *changes):
            signal.connect(self.update, check_nargs=False)

    def place_at(self, position: QPointF) -> Place | None:
        """The place whose number is at a position on screen."""
        return next((place for box, place in self._badges if box.contains(position)), None)

    def finding_at(self, position: QPointF) -> Finding | None:
        """The node, deposit or ruler whose label is at a position on screen."""
        return next((each for box, each in reversed(self._tags) if box.contains(position)), None)

    def paintEvent(self, event: QPaintEvent) -> None:
        viewport, self._badges, self._tags = self._canvas.viewport, [], []
        if viewport is None or not viewport.is_2d:
            return
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if viewport.side_by_side or self._canvas.shows_last_slide:
                painter.fillRect(self.rect(), QColor(GROUND if viewport.side_by_side else GLASS))
            to_screen = slide_to_screen(viewport)
            for pane in panes_of(viewport):
                painter.setClipRect(pane.area.adjusted(1, 1, -1, -1) if pane.title else pane.area)
                shift = QTransform.fromTranslate(pane.area.x(), pane.area.y())
                self._paint_pane(painter, viewport, pane, to_screen * shift)
            own = to_screen * QTransform.fromTranslate(own_area(viewport).x(), 0)
            self._badges += self.partner_pane.paint(painter, viewport, own, self.mouse)
            if viewport.viewed.slide.scale.mpp and not viewport.side_by_side:
                painter.setClipping(False)
                _paint_scale_bar(painter, QRectF(self.rect()), viewport.screen_mpp)

    def _drop_picture(self) -> None:
        if self._picture:
            self._picture.close()
        self._picture = None

    def _refresh(self) -> None:
        maps = self._canvas.maps
        results = filter(None, (maps.result, maps.taught) if maps else ())
        self._marks = {each: self._marks.get(each) or MapMarks(each) for each in results}
        if not self._canvas.choice.hidden:
            self._hidden_rulers = None
        elif self._hidden_rulers is None:  # rulers that are then laid on the bare tissue do show
            self._hidden_rulers = self._worklist.review.rulers
        self.update()

    def _paint_pane(
        self, painter: QPainter, viewport: Viewport, pane: Pane, to_screen: QTransform
    ) -> None:
        choice, maps, viewed = self._canvas.choice, self._canvas.maps, viewport.viewed
        shown = None if choice.hidden else pane.patch_map
        if not pane.title:
            self.partner_pane.paint_under_own(painter, viewport, to_screen)
        else:  # side by side, napari's layers are covered
            painter.fillRect(pane.area, QColor(GLASS))
            self._picture = self._picture or TissuePicture(
                viewed.slide, viewed.overview, self.update, self._tasks
            )
            self._picture.paint(painter, to_screen, pane.area, viewed.tone)
            if maps and shown:
                opacity = choice.opacity_of(shown, viewport.screen_mpp)
                paint_map(painter, to_screen, maps, shown, opacity)
        if maps and shown:
            self._paint_lines(painter, to_screen, maps, shown, is_high_power(viewport.screen_mpp))
        self._paint_reviews(painter, to_screen, pane, viewport.viewed.slide.scale.mpp)
        if pane.title:
            if self.pointer:
                painter.setPen(QColor("black"))
                painter.setBrush(QColor("white"))
                painter.drawEllipse(to_screen.map(QPointF(*self.pointer)), 3, 3)
            width = painter.fontMetrics().horizontalAdvance(pane.title) + 20
            paint_tag(painter, pane.area.bottomRight() - QPointF(width, 28), pane.title, GROUND)

    def _paint_lines(
        self, painter: QPainter, to_screen: QTransform, maps: SlideMaps, shown: AnyMap, high: bool
    ) -> None:
        if isinstance(shown, CombinedMap):
            if hatches_glass(maps.result):
                self._marks[maps.result].paint_glass(painter, to_screen, high)
            deposits = filter(None, (*self._deposits.confirmed, self._deposits.proposed))
            paint_bands(painter, to_screen, shown, high, [each.outline for each in deposits])
        else:
            self._marks[maps.source_of(shown)].paint(painter, to_screen, shown, high)

    def _paint_reviews(
        self, painter: QPainter, to_screen: QTransform, pane: Pane, mpp: float | None
    ) -> None:
        review, slide = self._worklist.review, self._worklist.current
        hidden, drawing = self._canvas.choice.hidden, self._drawing
        if slide and self._colleagues.shown and not hidden:
            for read in self._colleagues.reads:
                scale = slide.scale_for(read.review)
                paint_colleague(painter, to_screen, read.title, read.review, scale)
        if drawing.outlining or not hidden:
            paint_strokes(painter, to_screen, review.strokes)
        if not hidden:
            self._paint_findings(painter, to_screen, pane, mpp)
        rulers = [each for each in review.rulers if each not in (self._hidden_rulers or ())]
        self._tags += paint_rulers(painter, to_screen, rulers, mpp)
        if drawing.tool and drawing.pointer and drawing.pointer.trace:
            paint_trace(painter, to_screen, drawing.tool, drawing.pointer.trace, mpp)

    def _paint_findings(
        self, painter: QPainter, to_screen: QTransform, pane: Pane, mpp: float | None
    ) -> None:
        nodes, tour, where = self._nodes, self._tour, (painter, to_screen, pane.area)
        confirmed, proposed = self._deposits.confirmed, self._deposits.proposed
        if nodes.counter.slides:
            counted = nodes.counter, nodes.index
            self._tags += paint_nodes(*where, *counted, self._trail.unseen_nodes)
            self._tags += paint_deposits(*where, confirmed, proposed, *counted, self._tags)
        outlined = {each.mark for each in (*confirmed, proposed) if each}
        labels = [box for box, _ in self._tags]
        self._badges += paint_places(*where, tour.stops, tour.current, mpp, outlined, labels)


def _paint_scale_bar(painter: QPainter, area: QRectF, screen_mpp: float) -> None:
    """Paint it last, since napari's own would lie beneath every line and pane."""
    length_um = units.round_length(_LONGEST_BAR_PX * screen_mpp)
    text = f"{length_um:g} µm" if length_um < 1000 else f"{length_um / 1000:g} mm"
    width = length_um / screen_mpp
    box = QRectF(area.right() - width - 22, area.bottom() - 38, width + 12, 28)
    painter.fillRect(box, QColor("white"))
    painter.fillRect(QRectF(box.left() + 6, box.bottom() - 7, width, 3), QColor(GROUND))
    painter.setPen(QColor(GROUND))
    painter.drawText(box.adjusted(0, 0, 0, -8), Qt.AlignmentFlag.AlignCenter, text)
