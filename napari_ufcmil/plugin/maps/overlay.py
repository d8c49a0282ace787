"""The transparent widget over napari's canvas, which paints marks and panes, and reads the mouse.

These are not napari layers, which would be slow to add, and whose lines would widen with the zoom.
"""

from psygnal import Signal
from qtpy.QtCore import QEvent, QObject, QPointF, Qt
from qtpy.QtGui import (
    QColor,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QTransform,
    QWheelEvent,
)
from qtpy.QtWidgets import QWidget

from ...reports.wording.maps import describe_patch
from ...results.result import Result
from ...reviews.review import Ruler, ruler_px
from ..canvas.controller import CanvasController
from ..canvas.map_choice import is_high_power
from ..canvas.painting import paint_tag, slide_to_screen
from ..canvas.viewport import Point, Viewport
from ..common.tasks import TaskManager
from ..review.drawing import DrawingController
from ..review.marks import paint_regions, paint_rulers, paint_strokes
from ..worklist.controller import WorklistController
from .marks import MapMarks
from .panes import Pane, TissuePicture, paint_map, panes_of
from .tour import TourController

_SHORTEST_RULER_PX = 4
_ZOOM_PER_NOTCH = 1.2


class Overlay(QWidget):
    """Paints over the slide. It takes the mouse only while measuring or side by side."""

    hovered = Signal(str)  # with the description of the patch under the pointer

    def __init__(
        self,
        parent: QWidget,
        worklist: WorklistController,
        canvas: CanvasController,
        drawing: DrawingController,
        tour: TourController,
        tasks: TaskManager,
    ) -> None:
        super().__init__(parent)
        self._worklist, self._canvas, self._drawing, self._tour = worklist, canvas, drawing, tour
        self._marks: dict[Result, MapMarks] = {}
        self._picture = TissuePicture(self, canvas, tasks)
        self._new_ruler: Ruler | None = None
        self._hidden_rulers: tuple[Ruler, ...] | None = None
        self._grabbed: Point | None = None
        self._pointer: Point | None = None
        self._pane: Pane | None = None
        self.setMouseTracking(True)
        self.setStyleSheet("background: transparent;")
        parent.installEventFilter(self)
        canvas.map_changed.connect(self._refresh)
        drawing.changed.connect(self._refresh)
        worklist.slide_closing.connect(self._forget_slide)
        for signal in (worklist.slide_changed, canvas.moved, tour.changed):
            signal.connect(self.update, check_nargs=False)
        self._refresh()

    def paintEvent(self, event: QPaintEvent) -> None:
        viewport = self._canvas.viewport
        if viewport is None or not viewport.is_2d:
            return
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if viewport.side_by_side:
                painter.fillRect(self.rect(), QColor("#404040"))
            to_screen = slide_to_screen(viewport)
            for pane in panes_of(viewport):
                painter.setClipRect(pane.area.adjusted(1, 1, -1, -1) if pane.title else pane.area)
                shift = QTransform.fromTranslate(pane.area.x(), pane.area.y())
                self._paint_pane(painter, viewport, pane, to_screen * shift)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._picture.request()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if kind == QEvent.Type.MouseMove:
            self._hover(QPointF(event.pos()))
        elif kind == QEvent.Type.Leave:
            self._hover(None)
        elif kind in (QEvent.Type.MouseButtonPress, QEvent.Type.Wheel):
            self._canvas.flight.stop()
        return False

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._canvas.flight.stop()
        self.parentWidget().setFocus()
        self._grabbed = self._point_at(QPointF(event.pos()))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        viewport, place = self._canvas.viewport, QPointF(event.pos())
        point = self._point_at(place)
        if viewport and point and self._grabbed:
            if self._drawing.measuring:
                self._new_ruler = (*self._grabbed, *point)
            else:
                (x, y), (to_x, to_y) = viewport.centre, self._grabbed
                viewport.move_to((x + to_x - point[0], y + to_y - point[1]))
        self._hover(place)
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        viewport, ruler = self._canvas.viewport, self._new_ruler
        self._grabbed = self._new_ruler = None
        if viewport and ruler and ruler_px(ruler) * viewport.zoom >= _SHORTEST_RULER_PX:
            self._drawing.add_ruler(ruler)

    def wheelEvent(self, event: QWheelEvent) -> None:
        viewport, point = self._canvas.viewport, self._point_at(event.position())
        if viewport and point:
            self._canvas.flight.stop()
            factor = _ZOOM_PER_NOTCH ** (event.angleDelta().y() / 120)
            pairs = zip(point, viewport.centre, strict=True)
            x, y = (at + (centre - at) / factor for at, centre in pairs)
            viewport.move_to((x, y), viewport.zoom * factor)

    def _refresh(self) -> None:
        canvas, measuring = self._canvas, self._drawing.measuring
        takes_mouse = measuring or bool(canvas.viewport and canvas.viewport.side_by_side)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents, not takes_mouse)
        self.setCursor(Qt.CursorShape.CrossCursor if measuring else Qt.CursorShape.ArrowCursor)
        if not measuring:
            self._new_ruler = None
        results = filter(None, (canvas.result, canvas.taught))
        self._marks = {each: self._marks.get(each) or MapMarks(each) for each in results}
        if not canvas.choice.hidden:
            self._hidden_rulers = None
        elif self._hidden_rulers is None:  # rulers that are then laid on the bare tissue do show
            self._hidden_rulers = self._worklist.review.rulers
        self.update()

    def _forget_slide(self) -> None:
        self._grabbed = None
        self._picture.clear()

    def _paint_pane(
        self, painter: QPainter, viewport: Viewport, pane: Pane, to_screen: QTransform
    ) -> None:
        choice, slide, review = self._canvas.choice, self._worklist.current, self._worklist.review
        patch_map, screen_mpp = None if choice.hidden else pane.patch_map, viewport.screen_mpp
        if pane.title and slide:  # side by side, napari's layers are covered
            self._picture.paint(painter, to_screen, viewport.viewed.slide.size, slide.thumbnail)
            if patch_map:
                paint_map(painter, to_screen, patch_map, choice.opacity_at(screen_mpp))
        if patch_map and (source := viewport.viewed.source_of(patch_map)) and source in self._marks:
            self._marks[source].paint(painter, to_screen, patch_map, is_high_power(screen_mpp))
        if self._drawing.tool or not choice.hidden:
            paint_strokes(painter, to_screen, review.strokes)
        if not choice.hidden:
            paint_regions(painter, to_screen, review, self._tour.current)
        rulers = [each for each in review.rulers if each not in (self._hidden_rulers or ())]
        rulers += [self._new_ruler] if self._new_ruler else []
        paint_rulers(painter, to_screen, rulers, viewport.viewed.slide.scale.mpp)
        if pane.title:
            if self._pointer:
                painter.setPen(QColor("black"))
                painter.setBrush(QColor("white"))
                painter.drawEllipse(to_screen.map(QPointF(*self._pointer)), 3, 3)
            width = painter.fontMetrics().horizontalAdvance(pane.title) + 14
            paint_tag(painter, pane.area.bottomRight() - QPointF(width, 26), pane.title)

    def _point_at(self, place: QPointF) -> Point | None:
        """The point of the slide at a place on screen. This also sets the pane that is there."""
        viewport = self._canvas.viewport
        if viewport is None or not viewport.is_2d:
            return None
        if self._grabbed is None or self._pane is None:  # a drag stays with its first pane
            under = (each for each in panes_of(viewport) if each.area.contains(place))
            self._pane = next(under, None)
        if self._pane is None:
            return None
        to_slide, _ = slide_to_screen(viewport).inverted()
        point = to_slide.map(place - self._pane.area.topLeft())
        return point.x(), point.y()

    def _hover(self, place: QPointF | None) -> None:
        self._pointer = None if place is None else self._point_at(place)
        self.hovered.emit(self._describe_pointer())

    def _describe_pointer(self) -> str:
        viewed, patch_map = self._canvas.viewed, self._pane.patch_map if self._pane else None
        if not (viewed and patch_map and self._pointer) or self._canvas.choice.hidden:
            return ""
        result = viewed.source_of(patch_map)
        (x, y), (width, height) = self._pointer, viewed.slide.size
        if result is None or not (0 <= x < width and 0 <= y < height):
            return ""
        return describe_patch(result, patch_map.index % len(result.tree), x, y)
