"""The plugin's entry point: the dock widget that napari creates for "Analyse slide".

It binds the keyboard shortcuts to their actions, opens dropped files and the first folder, and
saves the reviews and stops the background work when the window closes.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari.layers import Labels
from napari.viewer import Viewer
from qtpy.QtCore import QCoreApplication, QEvent
from qtpy.QtWidgets import QMessageBox, QWidget

from ..slide.process.remote import shared_process
from .common import recent
from .common.keys import KEYS, VERDICT_KEYS, bind_escape, bind_keys
from .controllers import Controllers
from .layout import WindowLayout
from .review.tool_bars import TOOLS
from .window import MODEL_SUFFIXES, OUTLINE_SUFFIXES, TABLE_SUFFIXES, NapariWindow

# The first slide opens once the window has its size, so that it is fitted to that.
_LAYOUT_MS = 200
_NOT_SAVED = (
    "Some of your work could not be saved, and is lost if you close the window. Free some disk "
    "space, or export your outlines and reports to another disk."
)


class AnalysisPanel(QWidget):
    """The right dock. It creates the `controllers`, and all the window's widgets in `ui`."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy that wraps each object anew, which would break identity.
        self._viewer = viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        shared_process()  # so that the first slide does not wait for it
        self._docked = True
        self.controllers = controllers = Controllers(viewer, self)
        self._window = window = NapariWindow(viewer)
        self.ui = WindowLayout(self, window, controllers)
        self._bind_keys()

        window.dropped.connect(self._open_dropped)
        window.escaped.connect(self._escape)
        window.closing.connect(self._confirm_unsaved)
        window.closed.connect(self._shut_down)
        window.shown.connect(controllers.tasks.reopen)
        QCoreApplication.instance().aboutToQuit.connect(self._shut_down)
        self.ui.form.fill(recent.recall_path("model"), "auto")
        controllers.opener.adopt_layers()
        self.open_at_start(self._folder_to_reopen())
        controllers.worklist.slide_closing.connect(self._on_slide_closing)
        controllers.tasks.timer(self._open_first, _LAYOUT_MS).start()

    def open_at_start(
        self, path: Path | None, mpp: float | None = None, cases: Path | None = None
    ) -> None:
        """Have a new panel open this in place of the last folder, with a table of its cases."""
        self._first = (path, mpp, cases)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        # napari closes a dock by taking its widget out, without destroying it.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None and self._docked:
            self._docked = False
            self._shut_down()
            self.ui.tools.remove()
            self._window.release()
            for shortcut in self._shortcuts.values():
                shortcut.setEnabled(False)
                shortcut.deleteLater()
            QCoreApplication.instance().aboutToQuit.disconnect(self._shut_down)

    def _bind_keys(self) -> None:
        controllers, maps = self.controllers, self.ui.maps
        worklist, tour, drawing = controllers.worklist, controllers.tour, controllers.drawing
        canvas, diagnose = controllers.canvas, controllers.editor.diagnose_and_go_on
        actions: dict[str, Callable[[], object]] = {
            "next_slide": partial(worklist.step, 1),
            "previous_slide": partial(worklist.step, -1),
            "next_region": partial(tour.step, 1),
            "previous_region": partial(tour.step, -1),
            "confirm": partial(tour.decide, True),
            "reject": partial(tour.decide, False),
            "hide": lambda: canvas.choose_map(hidden=not canvas.choice.hidden),
            "next_map": maps.next_kind,
            "side_by_side": lambda: maps.set_side_by_side(not canvas.choice.side_by_side),
            "ruler": lambda: drawing.set_measuring(not drawing.measuring),
            "picture": drawing.add_picture,
            "undo": drawing.undo,
            "redo": controllers.editor.redo,
            **{key: partial(drawing.toggle_tool, tool) for tool, (_, key, _) in TOOLS.items()},
            **{key: partial(diagnose, index) for index, key in enumerate(VERDICT_KEYS)},
        }
        self._shortcuts = bind_keys(self._window.main, actions)
        for dock in (self, self.ui.left_dock, self.ui.regions):
            bind_escape(dock, self._escape)
        drawing.changed.connect(self._focus_for_drawing)
        self._viewer.layers.selection.events.active.connect(self._share_undo_keys)

    def _focus_for_drawing(self) -> None:
        if self.controllers.drawing.tool:  # napari's keys, such as Space, act only on the canvas
            self._window.canvas.setFocus()

    def _share_undo_keys(self) -> None:
        """Leave the keys for undo and redo to a user's Labels layer, while one is selected."""
        ours = not isinstance(self._viewer.layers.selection.active, Labels)
        for name in () if self.controllers.tasks.closed else ("undo", "redo"):
            self._shortcuts[KEYS[name].sequences[0]].setEnabled(ours)

    def _escape(self) -> None:
        """Return to the slide from a text field, the ruler, a drawing tool or a flight."""
        self.controllers.drawing.set_measuring(False)
        self.controllers.canvas.flight.stop()
        self._window.canvas.setFocus()

    def _open_dropped(self, paths: list[Path]) -> None:
        models, outlines, tables = (
            [path for path in paths if path.suffix.lower() in suffixes]
            for suffixes in (MODEL_SUFFIXES, OUTLINE_SUFFIXES, TABLE_SUFFIXES)
        )
        if models:
            self.ui.form.model.value = models[-1]
        if others := [path for path in paths if path not in models + outlines + tables]:
            self.controllers.opener.open(*others)
        for path in tables:
            self.controllers.worklist.load_cases(path)
        for path in outlines:
            self.controllers.drawing.import_outlines(path)

    def _folder_to_reopen(self) -> Path | None:
        """The last folder, unless napari already shows something other than one of its slides."""
        folder, viewed = recent.recall_path("folder"), self.controllers.canvas.viewed
        if folder and viewed:
            inside = viewed.slide.path.absolute().is_relative_to(folder)
            return folder if inside and not viewed.folder else None
        return None if self._viewer.layers else folder

    def _open_first(self) -> None:
        (path, mpp, cases), worklist = self._first, self.controllers.worklist
        messages = self.controllers.messages
        if path:
            model_error = messages.error  # opening would clear it
            self.controllers.opener.open(path, mpp=mpp)
            if cases and worklist.current:
                worklist.load_cases(cases)
            if model_error and not messages.error:
                messages.show_error(model_error)

    def _on_slide_closing(self) -> None:
        self.open_at_start(None)  # the user has opened something else first
        self._window.canvas.setFocus()

    def _confirm_unsaved(self, closing: QEvent) -> None:
        """Keep the window open while a review cannot be saved, unless the reader discards it."""
        self.controllers.drawing.set_tool(None)
        self.controllers.editor.save_typed()
        if not self.controllers.saving.flush() and closing.spontaneous():
            buttons = QMessageBox.StandardButton
            choices = (buttons.Discard | buttons.Cancel, buttons.Cancel)
            if QMessageBox.warning(self, "Not saved", _NOT_SAVED, *choices) != buttons.Discard:
                closing.ignore()

    def _shut_down(self) -> None:
        self.ui.close_dialogs()
        self.controllers.shut_down()
