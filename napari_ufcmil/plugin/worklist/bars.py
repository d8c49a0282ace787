"""The rows of controls around the list: opening files, starting analyses, sorting and filtering."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QFileDialog, QLineEdit, QMenu, QWidget

from ...base import cache
from ...base.errors import UfcmilError
from ...reviews.review import ReviewState
from ...slide.discovery import SUFFIXES
from ..canvas.controller import CanvasController
from ..common import recent
from ..common.messages import Messages
from ..common.widgets import SMALL_PRINT, DropDown, Paragraph, ProgressView, button, column, row
from .analysis_queue import AnalysisQueue
from .controller import WorklistController
from .model_form import ModelForm
from .opener import SlideOpener


class FileBar(QWidget):
    """The buttons for opening slides, results and outlines, and for exporting."""

    def __init__(
        self,
        opener: SlideOpener,
        canvas: CanvasController,
        messages: Messages,
        exports: QMenu,
        import_outlines: Callable[[Path], None],
    ) -> None:
        super().__init__()
        self._opener, self._canvas, self._messages = opener, canvas, messages
        self._import_outlines = import_outlines
        menu = QMenu(self)
        menu.addAction("Open one slide…", self._ask_for_slide)
        menu.addAction("Load results of ufcmil predict…", self._ask_for_results)
        self._import = menu.addAction("Import outlines from QuPath…", self._ask_for_outlines)
        self._clear = menu.addAction("Clear the cache", self._clear_cache)
        menu.aboutToShow.connect(self._refresh_menu)
        self.open_folder = button("Open folder…", self._ask_for_folder)
        more, export = button("More", None), button("Export", None)
        more.setMenu(menu)
        export.setMenu(exports)
        column(self, row(self.open_folder, more, export))

    def _refresh_menu(self) -> None:
        self._import.setEnabled(self._canvas.viewed is not None)
        size = cache.format_bytes(cache.size_of(cache.contents()))
        self._clear.setText(f"Clear the cache ({size})")

    def _clear_cache(self) -> None:
        with self._messages.reporting():
            self._messages.show(f"{cache.clear()} Results and reviews are not touched.")

    def _ask_for_folder(self) -> None:
        start = str(recent.slides_folder())
        if folder := QFileDialog.getExistingDirectory(self, "Open a folder of slides", start):
            self._opener.open(Path(folder))

    def _ask_for_results(self) -> None:
        start = str(recent.slides_folder())
        if folder := QFileDialog.getExistingDirectory(self, "Load a folder of results", start):
            self._opener.load_results(Path(folder))

    def _ask_for_outlines(self) -> None:
        kinds, start = "GeoJSON (*.geojson *.json *.gz *.zip)", str(recent.exports_folder())
        if path := QFileDialog.getOpenFileName(self, "Import outlines", start, kinds)[0]:
            self._import_outlines(Path(path))

    def _ask_for_slide(self) -> None:
        kinds = f"Slides ({' '.join(f'*{suffix}' for suffix in SUFFIXES)});;All files (*)"
        start = str(recent.slides_folder())
        if path := QFileDialog.getOpenFileName(self, "Open a slide", start, kinds)[0]:
            self._opener.open(Path(path))


class AnalysisBar(QWidget):
    """How many slides are done, with the button that starts or stops the analyses.

    `progress` and `speed_note` are placed elsewhere by the layout.
    """

    def __init__(
        self,
        worklist: WorklistController,
        analysis: AnalysisQueue,
        messages: Messages,
        form: ModelForm,
    ) -> None:
        super().__init__()
        self._worklist, self._analysis, self._messages = worklist, analysis, messages
        self._form = form
        self.counts, self.speed_note = Paragraph(SMALL_PRINT), Paragraph(SMALL_PRINT)
        self.start = button("Analyse", self._analyse, "Analyse the slides that lack a result")
        self.stop = button("Stop", analysis.pause, "Stop analysing")
        self.progress = ProgressView()
        column(self, row(self.counts, self.start, self.stop, stretch=self.counts))
        analysis.changed.connect(self._refresh)
        analysis.progressed.connect(self.progress.report)
        analysis.progressed.connect(self._refresh)
        worklist.regrouped.connect(self._count)
        self._refresh()
        self._count()

    def _analyse(self) -> None:
        with self._messages.reporting():
            if not self._worklist.disclosure.slides:
                raise UfcmilError("Open a slide first, or a folder of slides.")
            self._form.apply()
            self._analysis.analyse_all()

    def _count(self) -> None:
        slides = self._worklist.disclosure.slides
        analysed = sum(slide.is_analysed for slide in slides)
        reviewed = sum(slide.review.state == ReviewState.REVIEWED for slide in slides)
        counts = f"{analysed} of {len(slides)} analysed, {reviewed} reviewed"
        self.counts.show_text(counts if slides else "No slides yet")

    def _refresh(self) -> None:
        running = self._analysis.analysing is not None
        self.start.setVisible(not running)
        self.stop.setVisible(running)
        self.progress.setVisible(running)
        self.speed_note.show_text(self._analysis.speed_note)


class FilterBar(QWidget):
    """The list's order, filter and search field."""

    def __init__(self, worklist: WorklistController) -> None:
        super().__init__()
        self._worklist = worklist
        self.order, self.filter = DropDown(), DropDown()
        self.search = QLineEdit(placeholderText="Find a slide or a patient")
        self.search.setClearButtonEnabled(True)
        column(self, row(self.order, self.filter), self.search)
        self.order.currentTextChanged.connect(self._arrange)
        self.filter.currentTextChanged.connect(self._arrange)
        self.search.textChanged.connect(self._arrange)
        worklist.reader_changed.connect(self._offer_choices)
        self._offer_choices()

    def _offer_choices(self) -> None:
        disclosure = self._worklist.disclosure
        for box, labels, chosen in (
            (self.order, disclosure.orders, disclosure.order),
            (self.filter, disclosure.filters, disclosure.filter),
        ):
            with QSignalBlocker(box):
                box.set_items(list(labels), labels.index(chosen) if chosen in labels else 0)
            box.setVisible(bool(labels))
        if self.filter.currentText() != disclosure.filter:
            self._arrange()

    def _arrange(self) -> None:
        order = self.order.currentText() or self._worklist.disclosure.order
        self._worklist.arrange(order, self.filter.currentText(), self.search.text())
