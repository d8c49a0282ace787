"""The mouse on the canvas: tools, clicks on labels, moving the panes, and what lies beneath it."""

from psygnal import Signal
from qtpy.QtCore import QEvent, QObject, QPointF, Qt
from qtpy.QtGui import QMouseEvent, QWheelEvent
from qtpy.QtWidgets import QApplication, QWidget

from ...reports.combined_map import CombinedMap
from ...reports.wording.maps import describe_band, describe_patch
from ..canvas.controller import CanvasController
from ..canvas.viewport import Point, Viewport
from ..common.tasks import TaskManager
from ..findings.deposits import DepositController
from ..findings.menus import FindingMenus
from ..partner.controller import PartnerController
from ..places.tour import TourController
from ..review.drawing import MATCH, DrawingController
from ..review.pointer_tools import NEAR_PX
from .overlay import Overlay
from .panes import Pane, panes_of, partner_area

_ZOOM_PER_NOTCH = 1.2
# Describing a patch takes too long to do for each frame of a pan.
_DESCRIBE_MS = 40
_Type, _ENTER = QEvent.Type, (Qt.Key.Key_Return, Qt.Key.Key_Enter)


class Pointer(QObject):
    """Watches the canvas, and keeps from napari the events that it uses itself."""

    hovered = Signal(str)  # with what is under the mouse now; empty while that is not known

    def __init__(
        self,
        overlay: Overlay,
        canvas: CanvasController,
        drawing: DrawingController,
        tour: TourController,
        deposits: DepositController,
        menus: FindingMenus,
        partner: PartnerController,
        tasks: TaskManager,
    ) -> None:
        super().__init__(overlay)
        self._overlay, self._canvas, self._drawing, self._tour = overlay, canvas, drawing, tour
        self._deposits, self._menus, self._partner = deposits, menus, partner
        self._area: QWidget = overlay.parentWidget()
        self._describing = tasks.timer(self._describe, _DESCRIBE_MS)
        self._pane: Pane | None = None
        self._grabbed: Point | None = None
        self._pressed_at = QPointF()
        self._has_press = self._space_held = False
        self._area.installEventFilter(self)
        canvas.moved.connect(self._forget_description)
        canvas.map_changed.connect(self._forget_description)
        drawing.changed.connect(self._show_cursor)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind, viewport = event.type(), self._canvas.viewport
        if kind in (_Type.KeyPress, _Type.KeyRelease) and event.key() == Qt.Key.Key_Space:
            self._space_held = kind == _Type.KeyPress or event.isAutoRepeat()
        elif kind == _Type.KeyPress and event.key() in _ENTER and self._drawing.outlining:
            self._drawing.set_tool(self._drawing.tool)  # which finishes a polygon
            return True
        elif kind == _Type.FocusOut:
            self._space_held = False
        elif kind == _Type.Leave:
            self._overlay.pointer = self._overlay.mouse = None
            self._overlay.update()
            self.hovered.emit("")
        elif viewport is None or not viewport.is_2d:
            return False
        elif kind in (_Type.MouseButtonPress, _Type.MouseButtonDblClick):
            self._canvas.flight.stop()
            is_ours = self._press(viewport, event)
            # A menu takes the release.
            self._has_press = is_ours and QApplication.activePopupWidget() is None
            return is_ours
        elif kind == _Type.MouseMove:
            self._move(viewport, event)
            return self._has_press
        elif kind == _Type.MouseButtonRelease and self._has_press:
            if self._grabbed is None:
                (self._drawing.pointer or self._deposits).release(NEAR_PX / viewport.zoom)
            elif self._drawing.tool == MATCH and event.button() == Qt.MouseButton.LeftButton:
                self._match(QPointF(event.pos()), self._grabbed)
            self._has_press, self._grabbed = False, None
            self._overlay.update()
            return True
        elif kind == _Type.Wheel:
            self._canvas.flight.stop()
            has_panes = viewport.side_by_side or viewport.is_halved
            return has_panes and self._zoom_panes(viewport, event)
        return False

    def _press(self, viewport: Viewport, event: QMouseEvent) -> bool:
        """Start whatever a press starts, and return whether napari must not have it."""
        self._area.setFocus()
        self._has_press, position = False, QPointF(event.pos())
        point, tool = self._point_at(viewport, position), self._drawing.pointer
        is_left, self._pressed_at = event.button() == Qt.MouseButton.LeftButton, position
        if self._drawing.tool == MATCH:
            self._grabbed = point
            return True
        if self._pane and self._pane.area == partner_area(viewport):
            return self._press_partner(event, point, is_left)
        near, menu = NEAR_PX / viewport.zoom, None
        if tool and point and is_left and not self._space_held:
            act = tool.double_click if event.type() == _Type.MouseButtonDblClick else tool.press
            act(point, near)
            self._overlay.update()
        elif tool or viewport.side_by_side:
            self._grabbed = point
        elif point and is_left and self._is_on_handle(viewport, point):
            self._deposits.press(point, near)
        elif is_left and (place := self._overlay.place_at(position)):
            self._tour.visit(place)
        elif finding := self._overlay.finding_at(position):
            menu = self._menus.of(finding)
        elif point and event.button() == Qt.MouseButton.RightButton:
            menu = self._menus.at(point, near)
        else:
            return False
        if menu:
            menu.popup(self._area.mapToGlobal(event.pos()))
        return True

    def _press_partner(self, event: QMouseEvent, point: Point | None, is_left: bool) -> bool:
        """A tool marks the slide that it is used on, which must therefore be opened."""
        position, tool = QPointF(event.pos()), self._drawing.tool
        if tool and is_left and not self._space_held:
            self._partner.open_partner()
            self._drawing.set_tool(tool)
            viewport = self._canvas.viewport
            is_open = viewport and not self._overlay.partner_pane.point_at(position)
            return self._press(viewport, event) if viewport and is_open else True
        if is_left and self._overlay.partner_pane.title.contains(position):
            self._partner.open_partner()
        elif is_left and not tool and (place := self._overlay.place_at(position)):
            self._tour.visit(place)
        else:
            self._grabbed = point
        return True

    def _match(self, position: QPointF, point: Point) -> None:
        """Take a click as a matching point. A drag has only moved the slides."""
        if (position - self._pressed_at).manhattanLength() < NEAR_PX / 2:
            on_partner, side = self._overlay.partner_pane.point_at(position), self._partner.side
            self._partner.match(1 - side if on_partner else side, on_partner or point)

    def _is_on_handle(self, viewport: Viewport, point: Point) -> bool:
        """Whether a point is at an end of a deposit's ruler that is on screen."""
        shown = not (self._canvas.choice.hidden or viewport.side_by_side)
        return shown and bool(self._deposits.end_at(point, NEAR_PX / viewport.zoom))

    def _move(self, viewport: Viewport, event: QMouseEvent) -> None:
        self._overlay.mouse = QPointF(event.pos())
        point = self._overlay.pointer = self._point_at(viewport, self._overlay.mouse)
        if self._has_press and point and self._grabbed:
            (x, y), (to_x, to_y) = viewport.centre, self._grabbed
            viewport.move_to((x + to_x - point[0], y + to_y - point[1]))
        elif self._has_press and point:
            (self._drawing.pointer or self._deposits).drag(point, NEAR_PX / viewport.zoom)
        if self._has_press or viewport.side_by_side or viewport.is_halved:
            self._overlay.update()
        self._show_cursor()
        self._describing.start()

    def _zoom_panes(self, viewport: Viewport, event: QWheelEvent) -> bool:
        if point := self._point_at(viewport, event.position()):
            factor = _ZOOM_PER_NOTCH ** (event.angleDelta().y() / 120)
            pairs = zip(point, viewport.centre, strict=True)
            x, y = (at + (centre - at) / factor for at, centre in pairs)
            viewport.move_to((x, y), viewport.zoom * factor)
        return True

    def _point_at(self, viewport: Viewport, position: QPointF) -> Point | None:
        """The point of the slide at a position on screen. This also sets the pane that is there.

        In the partner's pane, it is the point at the same position of the open slide's.
        """
        if not (self._has_press and self._pane):  # a drag stays with its first pane
            partners = [Pane(area, "", None)] if (area := partner_area(viewport)) else []
            panes = (*panes_of(viewport), *partners)
            self._pane = next((each for each in panes if each.area.contains(position)), None)
        if self._pane is None:
            return None
        within = position - self._pane.area.topLeft()
        return viewport.point_at((within.x(), within.y()))

    def _show_cursor(self) -> None:
        shapes = Qt.CursorShape
        position, viewport, shape = self._overlay.mouse, self._canvas.viewport, shapes.ArrowCursor
        if position is not None and viewport and viewport.is_2d:
            partners, point = self._overlay.partner_pane, self._overlay.pointer
            if point and self._is_on_handle(viewport, point) and not partners.point_at(position):
                shape = shapes.SizeAllCursor
            elif (
                partners.title.contains(position)
                or self._overlay.place_at(position)
                or self._overlay.finding_at(position)
            ):
                shape = shapes.PointingHandCursor
        self._area.setCursor(shapes.CrossCursor if self._drawing.tool else shape)

    def _forget_description(self) -> None:
        self.hovered.emit("")
        self._describing.restart()

    def _describe(self) -> None:
        viewport, maps, text = self._canvas.viewport, self._canvas.maps, ""
        if viewport and viewport.is_2d and maps and self._overlay.mouse is not None:
            point = self._point_at(viewport, self._overlay.mouse)
            shown = self._pane.patch_map if self._pane and not self._canvas.choice.hidden else None
            (x, y), (width, height) = point or (-1, -1), viewport.viewed.slide.size
            if shown and 0 <= x < width and 0 <= y < height:
                result = maps.source_of(shown)
                if isinstance(shown, CombinedMap):
                    text = describe_band(
                        shown.band_at(x, y), maps.result, result, shown.index, x, y
                    )
                else:
                    text = describe_patch(result, shown.index % len(result.tree), x, y)
        self.hovered.emit(text)
