"""The left dock: what to open, the model, the background work and the list of slides."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import QSignalBlocker, QTimer
from qtpy.QtWidgets import QFileDialog, QLineEdit, QMenu, QWidget

from ...base import cache
from ...base.errors import EncoderError, UfcmilError
from ...base.settings import Zoom
from ...reviews.entry import State
from ...reviews.review import ReviewState
from ...slide.finding import SUFFIXES
from ...worklist.arranging import BLIND_FILTERS, FILTERS, ORDERS
from .. import recent
from ..casework import Casework
from ..drawing import Drawing
from ..session import Session
from ..teaching import Teaching
from ..widgets import SMALL_PRINT, Choice, ProgressView, Text, button, row, stack
from .cases_bar import CasesBar
from .exports import ExportMenu
from .form import Form
from .improve_dialog import ImproveDialog
from .reader_box import ReaderBox
from .rows import Rows


class WorklistBox(QWidget):
    def __init__(
        self, session: Session, casework: Casework, drawing: Drawing, teaching: Teaching
    ) -> None:
        super().__init__()
        self._session, self._drawing, self._teaching = session, drawing, teaching
        self._is_first_day = recent.recall_text("model") is None
        self.dialog: ImproveDialog | None = None
        self.folder_button = button("Open folder…", self._ask_for_folder)
        self.more_button, self.export_button = button("More", None), button("Export", None)
        more, self.exports = QMenu(self), ExportMenu(session, self)
        more.addAction("Open one slide…", self._ask_for_slide)
        more.addAction("Load results of ufcmil predict…", self._ask_for_results)
        self.import_action = more.addAction("Import outlines from QuPath…", self._ask_for_outlines)
        self.cache_action = more.addAction("Clear the cache", self._clear_cache)
        more.aboutToShow.connect(self._refresh_menu)
        self.more_button.setMenu(more)
        self.export_button.setMenu(self.exports)
        self.form = Form()
        self.reader = ReaderBox(session)
        self.calibrate = button(
            "Calibrate…", partial(self._improve, False), "Set the model's promise on your diagnoses"
        )
        self.train = button(
            "Train…", partial(self._improve, True), "A new model from your diagnoses"
        )
        self.counts = Text(SMALL_PRINT)
        self.run_button = button("Analyse", self.run, "Analyse the slides that lack a result")
        self.cancel_button = button("Stop", session.background.pause, "Stop analysing")
        self.progress, self.speed_note = ProgressView(), Text(SMALL_PRINT)
        self.order, self.filter = Choice(tuple(ORDERS)), Choice(tuple(FILTERS))
        self.search = QLineEdit(
            placeholderText="Find a slide or a patient", clearButtonEnabled=True
        )
        self.rows = Rows(session, casework)
        self.cases = CasesBar(session, casework, self.rows)
        stack(
            self,
            row(None, self.folder_button, self.more_button, self.export_button),
            self.reader,
            self.form,
            row(None, self.calibrate, self.train),
            self.cases,
            row(None, self.counts, self.run_button, self.cancel_button, stretch=self.counts),
            row(None, self.order, self.filter),
            self.search,
            self.rows,
            self.speed_note,
            self.progress,
        ).setContentsMargins(4, 4, 4, 4)
        self.setMinimumWidth(304)

        self.form.model_chosen.connect(self._model_chosen)
        self.form.device.changed.connect(self._use_settings)
        self.form.zoom.currentIndexChanged.connect(lambda n: session.set_zoom(list(Zoom)[n]))
        self.form.zoom.setCurrentIndex(list(Zoom).index(recent.recall_choice("zoom", tuple(Zoom))))
        for signal in (
            self.order.currentTextChanged,
            self.filter.currentTextChanged,
            self.search.textChanged,
        ):
            signal.connect(self._arrange)
        session.listed.connect(self._refresh)
        casework.updated.connect(self._count)
        session.background.progressed.connect(self.progress.report)
        session.background.progressed.connect(self._show_speed_note)
        session.background.halted.connect(self._halted)
        self._refresh()
        self._count()

    def run(self) -> None:
        with self._session.reporting():
            if not self._session.worklist.entries:
                raise UfcmilError("Open a slide first, or a folder of slides.")
            self._use_settings()
            self._session.set_model(self.form.model_file)
            self._session.analyse()

    def _improve(self, trains: bool) -> None:
        if not (self.dialog and self.dialog.isVisible()):
            if self.dialog:
                self.dialog.deleteLater()
            self.dialog = ImproveDialog(self, self._session, self._teaching, trains)
            self.dialog.kept.connect(self._keep_model)
        self.dialog.show()
        self.dialog.activateWindow()

    def _keep_model(self, path: Path) -> None:
        self.form.model.value = path
        self._session.message = (
            f"The new model is in use, and lies in {path}. The one before is unchanged. "
            "To hand it on, choose Export > Model."
        )
        self._session.changed.emit()

    def _offer_first_look(self) -> None:
        """Choose the included model for someone who has never chosen any, and has no results."""
        worklist = self._session.worklist
        if worklist.model or any(each.held or each.candidates for each in worklist.entries):
            self._is_first_day = False
        elif worklist.current and worklist.current.state == State.WAITING:
            self._is_first_day = False
            QTimer(self, singleShot=True, timeout=self.form.take_first_look).start(0)

    def _model_chosen(self) -> None:
        with self._session.reporting():
            self._session.set_model(self.form.chosen_model)

    def _use_settings(self) -> None:
        background = self._session.background
        background.device = self.form.device.value
        background.encoder_weights = self.form.encoder_weights_file

    def _halted(self, error: UfcmilError) -> None:
        if isinstance(error, EncoderError):
            self.form.offer_encoder_weights()

    def _arrange(self) -> None:
        worklist = self._session.worklist
        worklist.order, worklist.filter = self.order.currentText(), self.filter.currentText()
        worklist.search = self.search.text()
        self.rows.refresh()

    def _count(self) -> None:
        entries = self._session.worklist.entries
        analysed = sum(
            bool(entry.held) and not self._session.worklist.would_redo(entry) for entry in entries
        )
        reviewed = sum(entry.review.state == ReviewState.REVIEWED for entry in entries)
        counts = f"{analysed} of {len(entries)} analysed, {reviewed} reviewed"
        self.counts.say(counts if entries else "No slides yet")

    def _refresh(self) -> None:
        analysing = self._session.background.analysing
        self.run_button.setVisible(analysing is None)
        self.cancel_button.setVisible(analysing is not None)
        self.progress.setVisible(analysing is not None)
        self._show_speed_note()
        blind = self._session.worklist.blind
        self.order.setVisible(not blind)
        filters = list(BLIND_FILTERS if blind else FILTERS)
        if self.filter.count() != len(filters):
            chosen = self.filter.currentText()
            with QSignalBlocker(self.filter):
                self.filter.offer(filters, filters.index(chosen) if chosen in filters else 0)
            self._arrange()
        if self._is_first_day:
            self._offer_first_look()

    def _show_speed_note(self) -> None:
        self.speed_note.say(self._session.background.speed_note)

    def _refresh_menu(self) -> None:
        self.import_action.setEnabled(self._session.viewed is not None)
        size = cache.in_words(cache.size_of(cache.contents()))
        self.cache_action.setText(f"Clear the cache ({size})")

    def _clear_cache(self) -> None:
        with self._session.reporting():
            self._session.message = f"{cache.clear()} Results and reviews are not touched."

    def _ask_for_folder(self) -> None:
        start = recent.start_of_dialogs()
        if folder := QFileDialog.getExistingDirectory(self, "Open a folder of slides", start):
            self._session.open(Path(folder))

    def _ask_for_results(self) -> None:
        start = recent.start_of_dialogs()
        if folder := QFileDialog.getExistingDirectory(self, "Load a folder of results", start):
            self._session.load_results(Path(folder))

    def _ask_for_outlines(self) -> None:
        kinds, start = "GeoJSON (*.geojson *.json *.gz *.zip)", str(recent.folder_for_exports())
        if path := QFileDialog.getOpenFileName(self, "Import outlines", start, kinds)[0]:
            self._drawing.import_file(Path(path))

    def _ask_for_slide(self) -> None:
        kinds = f"Slides ({' '.join(f'*{suffix}' for suffix in SUFFIXES)});;All files (*)"
        path, _ = QFileDialog.getOpenFileName(
            self, "Open a slide", recent.start_of_dialogs(), kinds
        )
        if path:
            self._session.open(Path(path))
