"""The sheet over napari's canvas: it draws the marks and the panes, and reads the mouse."""

from dataclasses import replace

from qtpy.QtCore import QEvent, QObject, QPointF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QTransform, QWheelEvent
from qtpy.QtWidgets import QWidget

from ...reports.wording.words import in_her_words
from ...results.result import Result
from ...results.summary import describe_patch
from ...reviews.review import Ruler, ruler_px
from ..drawing import Drawing
from ..map_choice import is_high_power
from ..session import Session
from ..tour import Tour
from .marks import MapMarks, as_transform, paint_regions, paint_rulers, paint_strokes, paint_tag
from .panes import FieldPicture, Pane, paint_map, panes_of
from .view import Point, View

_SHORTEST_RULER_PX = 4
_ZOOM_PER_NOTCH = 1.2


class Overlay(QWidget):
    """A sheet over the canvas. It takes the mouse only while measuring or side by side."""

    hovered = Signal(str)
    measuring_changed = Signal(bool)

    def __init__(self, canvas: QWidget, session: Session, tour: Tour, drawing: Drawing) -> None:
        super().__init__(canvas)
        self._session, self._tour, self._drawing = session, tour, drawing
        self._marks: dict[Result, MapMarks] = {}
        self._picture: FieldPicture | None = None
        self._ruler: Ruler | None = None
        self._hidden_rulers: tuple[Ruler, ...] | None = None
        self._grabbed: Point | None = None
        self._pointer: Point | None = None
        self._pane: Pane | None = None
        self.measuring = False
        self.setMouseTracking(True)
        self.setStyleSheet("background: transparent;")
        canvas.installEventFilter(self)
        session.map_changed.connect(self._refresh)
        session.leaving.connect(self._leave)
        for signal in (session.changed, session.moved, tour.changed):
            signal.connect(self.update)
        drawing.changed.connect(self._yield_to_drawing)
        self._refresh()

    @property
    def _side_by_side(self) -> bool:
        return bool(self._session.view and self._session.view.pane_grid != (1, 1))

    def measure(self, on: bool) -> None:
        """Turn measuring on or off. While it is on, the next drag lays a ruler."""
        if on:
            self._drawing.use(None)
        self.measuring, self._ruler = on and self._session.view is not None, None
        self.setCursor(Qt.CursorShape.CrossCursor if self.measuring else Qt.CursorShape.ArrowCursor)
        self.measuring_changed.emit(self.measuring)
        self._refresh()

    def paintEvent(self, event: QPaintEvent) -> None:
        view = self._session.view
        if view is None or not view.flat:
            return
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self._side_by_side:
                painter.fillRect(self.rect(), QColor("#404040"))
            to_screen = as_transform(view.to_screen(view.pane_size))
            for pane in panes_of(view):
                painter.setClipRect(pane.area.adjusted(*(1, 1, -1, -1) if pane.title else (0,) * 4))
                shift = QTransform.fromTranslate(pane.area.x(), pane.area.y())
                self._paint_pane(painter, view, pane, to_screen * shift)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if kind == QEvent.Type.MouseMove:
            self._hover(QPointF(event.pos()))
        elif kind == QEvent.Type.Leave:
            self._hover(None)
        elif kind in (QEvent.Type.MouseButtonPress, QEvent.Type.Wheel):
            self._tour.land()
        return False

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._tour.land()
        self.parentWidget().setFocus()
        self._grabbed = self._on_slide(QPointF(event.pos()))[1]

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        view, place = self._session.view, QPointF(event.pos())
        point = self._on_slide(place)[1]
        if view and point and self._grabbed:
            if self.measuring:
                self._ruler = (*self._grabbed, *point)
            else:
                (x, y), (to_x, to_y) = view.centre, self._grabbed
                view.go((x + to_x - point[0], y + to_y - point[1]))
        self._hover(place)
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        view, ruler = self._session.view, self._ruler
        self._grabbed = self._ruler = None
        if view and ruler and ruler_px(ruler) * view.zoom >= _SHORTEST_RULER_PX:
            self._drawing.do(lambda review: replace(review, rulers=(*review.rulers, ruler)))
            self.measure(False)

    def wheelEvent(self, event: QWheelEvent) -> None:
        view, point = self._session.view, self._on_slide(event.position())[1]
        if view and point:
            self._tour.land()
            factor = _ZOOM_PER_NOTCH ** (event.angleDelta().y() / 120)
            x, y = (
                at + (middle - at) / factor for at, middle in zip(point, view.centre, strict=True)
            )
            view.go((x, y), view.zoom * factor)

    def _refresh(self) -> None:
        session = self._session
        takes_mouse = self.measuring or self._side_by_side
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents, not takes_mouse)
        results = filter(None, (session.result, session.viewed.taught if session.viewed else None))
        self._marks = {each: self._marks.get(each) or MapMarks(each) for each in results}
        if not session.choice.hidden:
            self._hidden_rulers = None
        elif self._hidden_rulers is None:  # those that are then laid on the bare tissue show
            self._hidden_rulers = session.review.rulers
        self.hovered.emit("")
        self.update()

    def _yield_to_drawing(self) -> None:
        if self._drawing.tool and self.measuring:
            self.measure(False)
        self.update()

    def _leave(self) -> None:
        if self._picture:
            self._picture.stop()
        self._picture = self._grabbed = None
        self.measure(False)

    def _paint_pane(self, painter: QPainter, view: View, pane: Pane, to_screen: QTransform) -> None:
        choice, entry = self._session.choice, self._session.entry
        patch_map = None if choice.hidden else pane.patch_map
        if pane.title and entry:
            self._picture = self._picture or FieldPicture(view, self.update)
            self._picture.paint(painter, to_screen, entry.thumbnail, self.devicePixelRatioF())
            if patch_map:
                paint_map(painter, to_screen, patch_map, choice.opacity_at(view.screen_mpp))
        if patch_map and (source := view.viewed.source_of(patch_map)) and source in self._marks:
            self._marks[source].paint(painter, to_screen, patch_map, is_high_power(view.screen_mpp))
        if self._drawing.tool or not choice.hidden:
            paint_strokes(painter, to_screen, self._session.review.strokes)
        if not choice.hidden:
            paint_regions(painter, to_screen, self._session.review, self._tour.current)
        hidden = self._hidden_rulers or ()
        rulers = [each for each in self._session.review.rulers if each not in hidden]
        rulers += [self._ruler] if self._ruler else []
        paint_rulers(painter, to_screen, rulers, view.viewed.slide.scale.mpp)
        if pane.title:
            if self._pointer:
                painter.setPen(QColor("black"))
                painter.setBrush(QColor("white"))
                painter.drawEllipse(to_screen.map(QPointF(*self._pointer)), 3, 3)
            width = painter.fontMetrics().horizontalAdvance(pane.title) + 14
            paint_tag(painter, pane.area.bottomRight() - QPointF(width, 26), pane.title)

    def _on_slide(self, place: QPointF) -> tuple[Pane | None, Point | None]:
        """The pane under a place on the screen, and the point that it shows there."""
        view = self._session.view
        if view is None or not view.flat:
            return None, None
        if self._grabbed is None or self._pane is None:  # a drag stays with its first pane
            self._pane = next((pane for pane in panes_of(view) if pane.area.contains(place)), None)
        if self._pane is None:
            return None, None
        to_slide, _ = as_transform(view.to_screen(view.pane_size)).inverted()
        point = to_slide.map(place - self._pane.area.topLeft())
        return self._pane, (point.x(), point.y())

    def _hover(self, place: QPointF | None) -> None:
        pane, self._pointer = (None, None) if place is None else self._on_slide(place)
        viewed, text = self._session.viewed, ""
        result = viewed.source_of(pane.patch_map) if viewed and pane and pane.patch_map else None
        if result and pane and pane.patch_map and self._pointer and not self._session.choice.hidden:
            (x, y), (width, height) = self._pointer, result.slide.size
            if 0 <= x < width and 0 <= y < height:
                text = describe_patch(result, pane.patch_map.index % len(result.tree), x, y)
        self.hovered.emit(in_her_words(text))
