"""The plugin's entry point: the dock widget that napari creates for "Analyse slide".

It builds the window, and opens dropped files and the first folder. When the window closes, it
saves the reviews and stops the background work.
"""

from functools import partial
from pathlib import Path

from napari.viewer import Viewer
from qtpy.QtCore import QCoreApplication, QEvent, QPoint
from qtpy.QtWidgets import QDockWidget, QMenu, QMessageBox, QWidget

from ..base.errors import UfcmilError
from ..slide.process.remote import shared_process
from .canvas.layers import is_ours
from .commands import Command, all_commands
from .common import recent
from .common.cards import close_cards
from .common.keys import bind_escape
from .controllers import Controllers
from .key_sheet import show_keys
from .layout import WindowLayout
from .menus import Menus
from .notices import Notices
from .window import MODEL_SUFFIXES, OUTLINE_SUFFIXES, TABLE_SUFFIXES, NapariWindow
from .worklist.folder_wait import FolderWait

_NOT_SAVED = (
    "Some of your work could not be saved, and is lost if you close the window. Free some disk "
    "space, or export your outlines and reports to another disk."
)
_NO_MODEL = (
    "your last model cannot be reached. Its drive may be disconnected. Connect it, and choose the "
    "model under Model > Model and settings."
)


class AnalysisPanel(QWidget):
    """The left dock. It creates the `controllers`, the widgets in `ui`, `menus` and `notices`."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy that wraps each object anew, which would break identity.
        self._viewer = viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        shared_process()  # so that the first slide does not wait for it
        self._docked = True
        self.controllers = controllers = Controllers(viewer, self)
        self._window = window = NapariWindow(viewer)
        self.ui = WindowLayout(self, window, controllers)
        self._add_commands()

        window.dropped.connect(self._open_dropped)
        window.escaped.connect(self._escape)
        window.closing.connect(self._confirm_unsaved)
        window.closed.connect(self._shut_down)
        window.shown.connect(controllers.tasks.reopen)
        QCoreApplication.instance().aboutToQuit.connect(self._shut_down)
        self.ui.form.fill(recent.recall_model(), "auto")
        controllers.opener.adopt_layers()
        self._last_folder = self._folder_to_reopen()
        self._wait: FolderWait | None = None
        self.open_at_start(None)
        controllers.worklist.slide_closing.connect(self._on_slide_closing)
        controllers.tasks.timer(self._open_first).start()

    def open_at_start(
        self, path: Path | None, mpp: float | None = None, cases: Path | None = None
    ) -> None:
        """Have a new panel open this in place of the last folder, with a table of its cases."""
        self._first = (path, mpp, cases)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() != QEvent.Type.ParentChange or not self._docked:
            return
        if self.parent() is not None:  # napari has yet to add the dock to its window
            self.controllers.tasks.timer(self._take_place).start()
            return
        # napari removes a dock by taking its widget out, without destroying it.
        self._docked = False
        self._confirm_unsaved(None)
        self._shut_down()
        for part in (self.ui, self.menus):
            part.remove()
        self._window.release()
        self._viewer.layers.selection.events.active.disconnect(self._share_keys)
        QCoreApplication.instance().aboutToQuit.disconnect(self._shut_down)

    def _take_place(self) -> None:
        if isinstance(dock := self.parent(), QDockWidget):
            self._window.place_panel(dock)

    def _add_commands(self) -> None:
        window, ui = self._window, self.ui
        commands = all_commands(self.controllers, ui, window)
        commands["keys"] = Command("Keys", partial(show_keys, window.main))
        self.menus = Menus(window.main, commands, ui.exports)
        window.add_menus(self.menus.bar)
        runs = {name: command.run for name, command in commands.items()}
        self.notices = Notices(ui.tools.top_bar, self.controllers, runs)
        ui.slide_list.customContextMenuRequested.connect(self._show_list_menu)
        for dock in (self, ui.bottom_bar):
            bind_escape(dock, self._escape)
        self.controllers.drawing.changed.connect(self._focus_for_drawing)
        self._viewer.layers.selection.events.active.connect(self._share_keys)

    def _show_list_menu(self, position: QPoint) -> None:
        menu, names = QMenu(self._window.main), ("group", "load_cases", "fold")
        menu.aboutToHide.connect(menu.deleteLater)
        self.menus.refresh(*names)
        menu.addActions([self.menus.actions[name] for name in names])
        menu.popup(self.ui.slide_list.mapToGlobal(position))

    def _focus_for_drawing(self) -> None:
        if self.controllers.drawing.tool:  # Space moves the slide only while it has the focus
            self._window.canvas.setFocus()

    def _share_keys(self) -> None:
        """Leave napari its keys while one of the user's own layers is selected."""
        active = self._viewer.layers.selection.active
        self.menus.leave_keys_to_napari(active is not None and not is_ours(active))

    def _escape(self) -> None:
        """Return to the slide from a text field, a card, a tool or a flight."""
        close_cards(self._window.canvas)
        self.controllers.drawing.set_tool(None)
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
        text, viewed = recent.recall("folder"), self.controllers.canvas.viewed
        folder = Path(text) if text else None
        if folder and viewed:
            inside = viewed.slide.path.absolute().is_relative_to(folder)
            return folder if inside and not viewed.folder else None
        return None if self._viewer.layers else folder

    def _open_first(self) -> None:
        (path, mpp, cases), controllers = self._first, self.controllers
        if path:
            self._open(path, mpp, cases)
        elif folder := self._last_folder:
            reopen = partial(self._open, folder)
            self._wait = FolderWait(folder, reopen, controllers.messages, controllers.tasks)

    def _open(self, path: Path, mpp: float | None = None, cases: Path | None = None) -> None:
        controllers = self.controllers
        messages, worklist = controllers.messages, controllers.worklist
        if not (controllers.analysis.model or messages.error):
            self._choose_last_model()
        model_error = messages.error  # opening would clear it
        controllers.opener.open(path, mpp=mpp)
        if cases and worklist.current:
            worklist.load_cases(cases)
        if model_error and not messages.error:
            messages.show_error(model_error)

    def _choose_last_model(self) -> None:
        """Its drive may have come back with that of the slides."""
        if model := recent.recall_model():
            self.ui.form.fill(model, self.ui.form.device.value)
        elif name := recent.recall("model"):
            self.controllers.messages.show_error(UfcmilError(f"{name}: {_NO_MODEL}"))

    def _on_slide_closing(self) -> None:
        self.open_at_start(None)  # the user has opened something else first
        self._last_folder = None
        if self._wait:
            self._wait.cancel()
        self._window.canvas.setFocus()

    def _confirm_unsaved(self, closing: QEvent | None) -> None:
        """Hold on while a review cannot be saved, unless the reader discards it.

        Without a `closing` event that could be ignored, the reader can only try again.
        """
        self.controllers.drawing.set_tool(None)
        self.controllers.worklist.sync(check_files=False)
        buttons = QMessageBox.StandardButton
        other = buttons.Retry if closing is None else buttons.Cancel
        while not self.controllers.saving.secure():
            choices = (buttons.Discard | other, other)
            if QMessageBox.warning(self._window.main, "Not saved", _NOT_SAVED, *choices) != other:
                return
            if closing is not None:
                closing.ignore()
                return

    def _shut_down(self) -> None:
        self.ui.close_dialogs()
        self.controllers.shut_down()
