"""The dock widget that napari opens. It builds the other parts around one session."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari.layers import Labels
from napari.viewer import Viewer
from qtpy.QtCore import QCoreApplication, QEvent, Qt, QTimer
from qtpy.QtWidgets import QMessageBox, QScrollArea, QWidget

from ..base.errors import ScaleError, some_of
from ..reviews.strokes import Kind
from ..slide.decoding.remote import shared_process
from . import recent
from .canvas.pen import EDIT
from .canvas.tools import CanvasTools
from .casework import Casework
from .controls.case_box import CaseBox
from .controls.map_box import MapBox
from .controls.others_box import OthersBox
from .controls.review_box import ReviewBox
from .controls.slide_box import SlideBox
from .controls.teach_box import TeachBox
from .controls.tour_box import TourBox
from .controls.verdict_card import VerdictCard
from .controls.worklist_box import WorklistBox
from .drawing import Drawing
from .keys import KEYS, VERDICT_KEYS, bind_escape, bind_keys, key_list
from .session import Session
from .stalls import StallNotice
from .teaching import Teaching
from .tour import Tour
from .widgets import ERROR_STYLE, MESSAGE_STYLE, SMALL_PRINT, Text, row, stack
from .window import MODELS, OUTLINES, TABLES, Window

_LAYOUT_MS = 200
_WELCOME = (
    "Open a folder of slides, or drop it on this window. For lymph nodes a model is included; for "
    "other tissue, you can teach one by drawing. A colleague's model can be dropped here too."
)
_KEEP_OPEN = "Keep this window open and free some disk space: it is tried again and again."
_CLOSING = (
    "Some of your work could not be saved, and is lost if you close the window. Free some disk "
    "space, or export your outlines and reports to another disk."
)
# The commands' ways out, as the viewer offers them.
_IN_THE_VIEWER = {
    "with --encoder-weights": "in the Weights field",
    "Try --device cpu": "Set Device to cpu",
    "no guided zoom": "no quick scan",
    "at full zoom": "with the thorough scan",
    " full zoom.": " the thorough scan.",
}


class AnalysisPanel(QWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy that wraps each object anew, which would break identity.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        shared_process()  # so that the first slide does not wait for it
        session = self.session = Session(viewer)
        self.casework = Casework(session)
        self.drawing = Drawing(session)
        self.teaching = Teaching(session, self.drawing)
        self.tour = Tour(session, self.drawing)
        self._window = Window(viewer)
        self._docked = True

        self.worklist = WorklistBox(session, self.casework, self.drawing, self.teaching)
        self.regions = TourBox(session, self.tour)
        self.tools = CanvasTools(self._window.canvas, session, self.tour, self.drawing)
        self.teach = TeachBox(session, self.drawing, self.teaching)
        self.case, self.others = CaseBox(session, self.casework), OthersBox(session, self.casework)
        self.slide, self.card = SlideBox(session), VerdictCard(session)
        self.maps, self.review = MapBox(session), ReviewBox(session, self.drawing)
        self.error, self.message = Text(ERROR_STYLE), Text(MESSAGE_STYLE)
        self.stall = StallNotice(session.background)
        self.form, self.progress = self.worklist.form, self.worklist.progress
        self.run_button, self.cancel_button = self.worklist.run_button, self.worklist.cancel_button
        self._lay_out()
        self._bind_keys()

        session.changed.connect(self._show_messages)
        session.leaving.connect(self._window.canvas.setFocus)
        self._window.dropped.connect(self._open_dropped)
        self._window.escaped.connect(self._escape)
        self._window.closing.connect(self._guard_unsaved)
        self._window.closed.connect(self._finish)
        self._window.shown.connect(session.resume)
        QCoreApplication.instance().aboutToQuit.connect(self._finish)
        self.form.fill(recent.recall("model"), "auto")
        session.adopt_layers()
        self._show_messages()
        self._first = self._last_folder()
        self._first_cases: Path | None = None
        session.leaving.connect(self._forget_first)  # something else was opened meanwhile
        QTimer(self, singleShot=True, timeout=self._open_first).start(_LAYOUT_MS)

    @property
    def running(self) -> bool:
        """Whether results are still being found, computed or saved."""
        return self.session.background.busy or self.teaching.busy or self.casework.busy

    def open(self, path: Path, mpp: float | None = None) -> None:
        """Show a slide, a result folder, or a folder of slides or of results."""
        self.session.open(path, mpp)

    def open_soon(self, path: Path, mpp: float | None = None, cases: Path | None = None) -> None:
        """Have a new panel open this, and not the last folder, once the window has its size."""
        self._first, self._first_cases = (path, mpp), cases

    def run(self) -> None:
        self.session.adopt_layers()
        self.worklist.run()

    def cancel(self) -> None:
        self.session.background.pause()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        # napari closes a dock by taking its widget out, without destroying it.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None and self._docked:
            self._docked = False
            self._finish()
            self.session.stage.detach()
            self.tools.remove()
            self._window.release()
            for shortcut in self._shortcuts.values():
                shortcut.setEnabled(False)
                shortcut.deleteLater()
            QCoreApplication.instance().aboutToQuit.disconnect(self._finish)

    def _lay_out(self) -> None:
        self._window.dock(self.worklist, Qt.DockWidgetArea.LeftDockWidgetArea, "Worklist")
        self._window.dock(self.regions, Qt.DockWidgetArea.BottomDockWidgetArea, "Regions")
        content, notice = QWidget(), Text(SMALL_PRINT)
        notices = (self.stall, self.error, self.message, self.others, self.slide)
        column = stack(content, *notices, self.teach, self.card, self.case, self.maps)
        column.setSpacing(6)
        column.addStretch(1)
        column.addWidget(key_list())
        column.addWidget(notice)
        notice.say("For research; not a medical device.")
        self.scroller = QScrollArea(widgetResizable=True)
        self.scroller.setWidget(content)
        self.scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.review.layout().addWidget(
            row(None, self.others.history, self.others.settle, self.case.sign)
        )
        # The verdict and the reader's own stay in view, however much there is to say between.
        whole = stack(self, self.slide.title, self.card.head, self.scroller, self.review)
        whole.setContentsMargins(4, 4, 4, 4)
        whole.setStretchFactor(self.scroller, 1)
        self.setSizePolicy(self.scroller.sizePolicy())
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setMinimumWidth(370)

    def _bind_keys(self) -> None:
        session, tour, overlay, drawing = self.session, self.tour, self.tools.overlay, self.drawing
        for dock in (self, self.worklist, self.regions):
            bind_escape(dock, self._escape)
        go_on = self.review.record_and_go_on
        actions: dict[str, Callable[[], object]] = {
            "next_slide": partial(session.step, 1),
            "previous_slide": partial(session.step, -1),
            "next_region": partial(tour.step, 1),
            "previous_region": partial(tour.step, -1),
            "confirm": partial(tour.decide, True),
            "reject": partial(tour.decide, False),
            "hide": lambda: self.maps.set_hidden(not session.choice.hidden),
            "next_map": self.maps.next_kind,
            "side_by_side": lambda: self.maps.set_side_by_side(not session.choice.side_by_side),
            "ruler": lambda: overlay.measure(not overlay.measuring),
            "picture": self.tools.bar.add_picture,
            "lesion": partial(drawing.toggle, Kind.LESION),
            "not_lesion": partial(drawing.toggle, Kind.NOT_LESION),
            "ignore": partial(drawing.toggle, Kind.IGNORE),
            "edit": partial(drawing.toggle, EDIT),
            "undo": drawing.undo,
            "redo": drawing.redo,
            **{key: partial(go_on, place) for place, key in enumerate(VERDICT_KEYS)},
        }
        self._shortcuts = bind_keys(self._window.main, actions)
        drawing.changed.connect(self._follow_tool)
        session.viewer.layers.selection.events.active.connect(self._lend_undo)

    def _follow_tool(self) -> None:
        if self.drawing.tool:  # napari's own keys, such as Space and Delete, act on the canvas
            self._window.canvas.setFocus()

    def _lend_undo(self) -> None:
        """Leave the keys for undoing to a Labels layer of the user's, while one is selected."""
        ours = not isinstance(self.session.viewer.layers.selection.active, Labels)
        for name in ("undo", "redo") if self._docked else ():
            self._shortcuts[KEYS[name].sequences[0]].setEnabled(ours)

    def _show_messages(self) -> None:
        session = self.session
        own = session.entry.error if session.entry else None
        error = session.problem or session.background.halted_by or own
        prompted = (
            isinstance(error, ScaleError) and session.viewed and not session.viewed.slide.scale.mpp
        )
        text = "" if error is None or prompted else str(error)
        for command, viewer in _IN_THE_VIEWER.items():
            text = text.replace(command, viewer)
        if unsaved := session.saving.unsaved:
            names = some_of([slide.name for slide in unsaved])
            text = f"Your review of {names} is not saved. {_KEEP_OPEN}\n{text}".strip()
        if text and text != self.error.text():
            self.scroller.verticalScrollBar().setValue(0)
        self.error.say(text)
        self.message.say(session.message or ("" if session.worklist.entries else _WELCOME))

    def _open_dropped(self, paths: list[Path]) -> None:
        models, outlines, tables = (
            [path for path in paths if path.suffix.lower() in endings]
            for endings in (MODELS, OUTLINES, TABLES)
        )
        others = [path for path in paths if path not in models + outlines + tables]
        if models:
            self.form.model.value = models[-1]
        if others:
            self.session.open_many(others)
        for path in tables:
            self.casework.load_table(path)
        for path in outlines:
            self.drawing.import_file(path)

    def _escape(self) -> None:
        """Return to the slide from a text field, a ruler, a drawing tool or a flight."""
        self.drawing.use(None)
        self.tour.land()
        self.tools.overlay.measure(False)
        self._window.canvas.setFocus()

    def _last_folder(self) -> tuple[Path, float | None] | None:
        """The folder to reopen, unless napari already shows something that is not in it."""
        folder, entry = recent.recall("folder"), self.session.entry
        if folder and entry:
            fits = entry.path.absolute().is_relative_to(folder) and not entry.chosen
            return (folder, None) if fits else None
        return (folder, None) if folder and not self.session.viewer.layers else None

    def _open_first(self) -> None:
        problem = self.session.problem  # the model's, which must not be lost
        if self._first and self._docked:
            self.open(*self._first)
            if self._first_cases and self.session.worklist.entries:
                self.casework.load_table(self._first_cases)
            if problem and not self.session.problem:
                self.session.report(problem)

    def _forget_first(self) -> None:
        self._first = None

    def _guard_unsaved(self, closing: QEvent) -> None:
        """Stay open while a review could not be saved, unless the reader gives it up."""
        self.drawing.use(None)
        self.session.typing_ended.emit()
        if not self.session.saving.finish() and closing.spontaneous():
            buttons = QMessageBox.StandardButton
            choices = (buttons.Discard | buttons.Cancel, buttons.Cancel)
            if QMessageBox.warning(self, "Not saved", _CLOSING, *choices) != buttons.Discard:
                closing.ignore()

    def _finish(self) -> None:
        self.session.finish()
        self.teaching.finish()
        if self.worklist.dialog:
            self.worklist.dialog.reject()
        self.worklist.cases.close_dialogs()
        for lane in (self.worklist.exports.lane, self.case.lane, self.casework.colleagues.lane):
            lane.stop(wait=True)
