"""The plugin's changes to napari's window. No other module uses napari's private attributes."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from napari.viewer import Viewer
from psygnal import Signal
from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QMenu, QWidget

from ..slide.discovery import is_slide
from .canvas.layers import is_ours
from .common.style import GLASS

# The suffixes of what can be dropped, besides slides.
MODEL_SUFFIXES, OUTLINE_SUFFIXES = (".ufcmil",), (".geojson",)
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_DROPPED = MODEL_SUFFIXES + OUTLINE_SUFFIXES + TABLE_SUFFIXES


class NapariWindow(QObject):
    """Gives the window to the slide until `release`, and reports its drops and its closing.

    napari's own menus, status bar and layer docks are put away, and `show_napari` brings them back.
    """

    dropped = Signal(list)
    closed = Signal()
    shown = Signal()
    escaped = Signal()
    closing = Signal(object)  # with the event, which a listener may ignore to stay open

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self._viewer, self.main = viewer, viewer.window._qt_window
        qt_viewer = viewer.window._qt_viewer
        self.canvas = qt_viewer.canvas.native
        self.shows_napari = True
        self._dock: QDockWidget | None = None
        self._napari_menus = self.main.menuBar().actions()
        parts = (qt_viewer.dockLayerControls, qt_viewer.dockLayerList, self.main.statusBar())
        self._napari_parts = [each for each in parts if not each.isHidden()]
        self._undo = ExitStack()
        self._undo.callback(self.show_napari, True)
        self._title = viewer.title
        self._undo.callback(self.show_title, "")
        # napari's welcome screen would take drops for itself.
        self._override(qt_viewer, "show_welcome_screen", False)
        self._override(viewer.canvas, "background_color_override", GLASS)
        for name, value in (("opacity", 0), ("box", False)):  # the overlay paints its own
            self._override(viewer.canvas.overlays.scale_bar, name, value)
        self._undo.callback(self.main.setAcceptDrops, self.main.acceptDrops())
        self.main.setAcceptDrops(True)
        for layout in (self.main.centralWidget().layout(), self.canvas.parentWidget().layout()):
            self._undo.callback(layout.setContentsMargins, layout.contentsMargins())
            layout.setContentsMargins(0, 0, 0, 0)
        for watched in (self.main, qt_viewer, self.canvas):
            watched.installEventFilter(self)
            self._undo.callback(watched.removeEventFilter, self)
        self.show_napari(False)

    @property
    def shows_panel(self) -> bool:
        return bool(self._dock and self._dock.isVisible())

    def toggle_panel(self) -> None:
        if self._dock:
            self._dock.setVisible(not self.shows_panel)

    def place_panel(self, dock: QDockWidget) -> None:
        """Put the plugin's dock on the left, with no title bar from which it could be closed."""
        self._dock = dock
        self.main.addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, dock)
        dock.setFeatures(QDockWidget.DockWidgetFeature.NoDockWidgetFeatures)
        dock.visibilityChanged.connect(self._remove_title_bar)  # napari then gives it a new one
        self._remove_title_bar()
        dock.show()
        self.main.resizeDocks([dock], [dock.widget().minimumWidth()], Qt.Orientation.Horizontal)

    def add_bar(self, bar: QWidget) -> None:
        """Add a bar below the canvas. It is no dock, and so cannot be closed."""
        self.canvas.parentWidget().layout().addWidget(bar)
        self._undo.callback(bar.deleteLater)
        self._undo.callback(bar.hide)

    def add_menus(self, menus: list[QMenu]) -> None:
        for menu in menus:
            self._undo.callback(self.main.menuBar().removeAction, self.main.menuBar().addMenu(menu))

    def show_napari(self, shown: bool) -> None:
        if shown != self.shows_napari:
            self.shows_napari, bar = shown, self.main.menuBar()
            for action in self._napari_menus:
                bar.addAction(action) if shown else bar.removeAction(action)
            for part in self._napari_parts:
                part.setVisible(shown)

    def show_title(self, slide: str) -> None:
        self._viewer.title = " – ".join(filter(None, (slide, self._title)))

    def close(self) -> None:
        self.main.close()

    def release(self) -> None:
        """Return the window to how it was."""
        self._dock = None
        self._undo.close()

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
            # napari asks before it lets a user close it, though all that is ours is saved.
            if event.spontaneous() and all(map(is_ours, self._viewer.layers)):
                event.ignore()
                QTimer.singleShot(0, self.close)
            else:
                self.closing.emit(event)
            return not event.isAccepted()
        elif kind == QEvent.Type.KeyPress and event.key() == Qt.Key.Key_Escape:
            self.escaped.emit()
        return False

    def _override(self, owner: object, name: str, value: Any) -> None:
        self._undo.callback(partial(setattr, owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    def _remove_title_bar(self) -> None:
        if self._dock:
            self._dock.setTitleBarWidget(QWidget())


def _can_be_dropped(path: Path) -> bool:
    if path.is_dir():
        return path.suffix.lower() != ".zarr"
    return is_slide(path) or path.suffix.lower() in _DROPPED
