"""The plugin's changes to napari's window. No other module uses napari's private attributes."""

from pathlib import Path

from napari.viewer import Viewer
from psygnal import Signal
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QDockWidget, QWidget

from ..slide.discovery import is_slide

# The suffixes of what can be dropped, besides slides.
MODEL_SUFFIXES, OUTLINE_SUFFIXES = (".ufcmil",), (".geojson",)
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_DROPPED = MODEL_SUFFIXES + OUTLINE_SUFFIXES + TABLE_SUFFIXES


class NapariWindow(QObject):
    """Reports the window's drops and closing, and hides its layer docks until `release`."""

    dropped = Signal(list)
    closed = Signal()
    shown = Signal()
    escaped = Signal()
    closing = Signal(object)  # with the event, which a listener may ignore to stay open

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.main = viewer.window._qt_window
        self._qt_viewer = viewer.window._qt_viewer
        self.canvas = self._qt_viewer.canvas.native
        layer_docks = (self._qt_viewer.dockLayerControls, self._qt_viewer.dockLayerList)
        self._hidden_docks = [dock for dock in layer_docks if not dock.isHidden()]
        self._docks: list[QDockWidget] = []
        self._corner = (
            self.main.corner(Qt.Corner.BottomLeftCorner),
            self.main.corner(Qt.Corner.BottomRightCorner),
        )
        self._set_corners(
            Qt.DockWidgetArea.LeftDockWidgetArea, Qt.DockWidgetArea.RightDockWidgetArea
        )
        self._before = (self._qt_viewer.show_welcome_screen, self.main.acceptDrops())
        self._set_drop_targets(welcome_screen=False, whole_window=True)
        for dock in self._hidden_docks:
            dock.hide()
        for watched in (self.main, self._qt_viewer, self.canvas):
            watched.installEventFilter(self)

    def add_dock(self, widget: QWidget, area: Qt.DockWidgetArea, name: str) -> None:
        """Add a fixed dock without a title bar, which comes and goes with the panel."""
        dock = QDockWidget(name, self.main, objectName=f"ufcmil {name}")
        dock.setFeatures(QDockWidget.DockWidgetFeature.NoDockWidgetFeatures)
        dock.setTitleBarWidget(QWidget())
        dock.setWidget(widget)
        self.main.addDockWidget(area, dock)
        self.main.resizeDocks([dock], [widget.minimumWidth() or 1], Qt.Orientation.Horizontal)
        dock.show()
        self._docks.append(dock)

    def release(self) -> None:
        """Return the window to how it was."""
        for watched in (self.main, self._qt_viewer, self.canvas):
            watched.removeEventFilter(self)
        for dock in self._docks:
            self.main.removeDockWidget(dock)
            dock.deleteLater()
        for dock in self._hidden_docks:
            dock.show()
        self._set_corners(*self._corner)
        self._set_drop_targets(*self._before)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if kind in (QEvent.Type.DragEnter, QEvent.Type.Drop):
            paths = [
                Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()
            ]
            # Taken here, napari neither asks for a reader nor reads a folder as a stack.
            if paths and all(map(_can_be_dropped, paths)):
                event.acceptProposedAction()
                if kind == QEvent.Type.Drop:
                    self.dropped.emit(paths)
                return True
        elif watched is self.main and kind in (QEvent.Type.Hide, QEvent.Type.Show):
            if not event.spontaneous():  # minimising the window is spontaneous
                (self.closed if kind == QEvent.Type.Hide else self.shown).emit()
        elif watched is self.main and kind == QEvent.Type.Close:
            self.closing.emit(event)
            return not event.isAccepted()
        elif kind == QEvent.Type.KeyPress and event.key() == Qt.Key.Key_Escape:
            self.escaped.emit()
        return False

    def _set_drop_targets(self, welcome_screen: bool, whole_window: bool) -> None:
        # napari's welcome screen would take drops for itself.
        self._qt_viewer.show_welcome_screen = welcome_screen
        self.main.setAcceptDrops(whole_window)

    def _set_corners(self, left: Qt.DockWidgetArea, right: Qt.DockWidgetArea) -> None:
        self.main.setCorner(Qt.Corner.BottomLeftCorner, left)
        self.main.setCorner(Qt.Corner.BottomRightCorner, right)


def _can_be_dropped(path: Path) -> bool:
    if path.is_dir():
        return path.suffix.lower() != ".zarr"
    return is_slide(path) or path.suffix.lower() in _DROPPED
