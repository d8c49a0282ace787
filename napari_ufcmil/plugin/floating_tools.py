"""The arrangement of the widgets that float over the canvas."""

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QFrame, QWidget

from .canvas.navigation import OverviewMap, ZoomButtons
from .common.widgets import SMALL_PRINT, plain_label, tool_row
from .controllers import Controllers
from .maps.overlay import Overlay
from .maps.panes import map_caption
from .review.tool_bars import MeasureButtons, OutlineBar, tool_hint

_MARGIN = 6
_READOUT_STYLE = (
    "background: rgba(32, 32, 32, 225); color: white; border-radius: 3px; padding: 3px;"
)


class FloatingTools(QObject):
    """The overlay, two bars at the top left, the overview map, and a read-out at the bottom."""

    def __init__(self, area: QWidget, controllers: Controllers) -> None:
        super().__init__(area)
        worklist, canvas, drawing = controllers.worklist, controllers.canvas, controllers.drawing
        self._area, self._worklist, self._canvas, self._drawing = area, worklist, canvas, drawing
        self.overlay = Overlay(area, worklist, canvas, drawing, controllers.tour, controllers.tasks)
        self.outline_bar = OutlineBar(area, drawing, controllers.editor)
        self.zoom, self._measure = ZoomButtons(canvas), MeasureButtons(worklist, drawing)
        self._top_bar = QFrame(area)
        tool_row(self._top_bar, self.zoom, self._measure)
        self.overview = OverviewMap(area, canvas)
        self.readout = plain_label(style=_READOUT_STYLE + SMALL_PRINT)
        self.readout.setParent(area)
        self.readout.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.overlay.hovered.connect(self._show_readout)
        for signal in (canvas.map_changed, worklist.slide_changed, drawing.changed):
            signal.connect(self._arrange)
        area.installEventFilter(self)
        self._arrange()

    def remove(self) -> None:
        for part in (self.overlay, self._top_bar, self.outline_bar, self.overview, self.readout):
            part.hide()
            part.deleteLater()
        self.deleteLater()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._arrange()
        return False

    def _arrange(self) -> None:
        viewport, slide, area = self._canvas.viewport, self._worklist.current, self._area.rect()
        one_pane = viewport is not None and not viewport.side_by_side
        self.overlay.setGeometry(area)
        self.overlay.setVisible(viewport is not None)
        self._measure.refresh()
        self._top_bar.setVisible(viewport is not None)
        self._top_bar.move(_MARGIN, _MARGIN)
        self.outline_bar.refresh()
        self.outline_bar.setVisible(one_pane)
        self.outline_bar.move(_MARGIN, _MARGIN + self._top_bar.sizeHint().height() + 2)
        self.overview.show_thumbnail(slide.thumbnail if slide else None)
        self.overview.setVisible(one_pane and not self._canvas.choice.hidden)
        self.overview.move(area.width() - self.overview.width() - _MARGIN, _MARGIN)
        self._show_readout()

    def _show_readout(self, hovered: str = "") -> None:
        """Show how to use the tool, or the patch under the pointer, or which map is on screen."""
        text = tool_hint(self._drawing) or hovered or self._map_name()
        self.readout.setText(text)
        self.readout.adjustSize()
        self.readout.move(_MARGIN, self._area.height() - self.readout.height() - _MARGIN)
        self.readout.setVisible(bool(text))

    def _map_name(self) -> str:
        viewed, choice = self._canvas.viewed, self._canvas.choice
        if viewed and viewed.result and choice.hidden:
            return "Maps hidden: H shows them"
        if viewed and viewed.shown_map and not choice.side_by_side:
            return map_caption(choice.kind_in(viewed.maps), viewed.shown_map.level)
        return ""
