"""The Export menu. Files are written in the background, and a message says where."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMenu, QWidget

from ...base.progress import Progress
from ...model.card import export_model
from ...reports.geojson import write_findings, write_regions
from ...reports.slide_report import write_report
from ...results.result import Result
from ...reviews.cases.counting import NodeCounter
from ...slide.discovery import slide_id
from ..canvas.controller import CanvasController
from ..common import recent
from ..common.messages import Messages
from ..common.tasks import TaskManager, TaskRunner
from .analysis_queue import AnalysisQueue
from .controller import WorklistController


class ExportMenu(QMenu):
    """Asks where to put each export. What it may contain is decided by the `Disclosure`.

    `counted` gives the open case's nodes and deposits, and the open slide's index among its slides.
    """

    def __init__(
        self,
        parent: QWidget,
        worklist: WorklistController,
        analysis: AnalysisQueue,
        canvas: CanvasController,
        messages: Messages,
        tasks: TaskManager,
        counted: Callable[[], tuple[NodeCounter, int]],
    ) -> None:
        super().__init__(parent)
        self._counted = counted
        self._worklist, self._disclosure = worklist, worklist.disclosure
        self._analysis, self._canvas, self._messages = analysis, canvas, messages
        self._tasks = tasks
        self._runners: list[TaskRunner] = []
        self.case_pdf = self.addAction("Case report (PDF)…", partial(self.save_case, ".pdf"))
        self.case_html = self.addAction("Case report (HTML)…", partial(self.save_case, ".html"))
        self.findings = self.addAction("Nodes and deposits of the case (CSV)…", self._findings)
        self.report = self.addAction("Slide report (HTML)…", self._report)
        self.regions = self.addAction("Regions for QuPath…", self._regions)
        self.outlines = self.addAction("Nodes and deposits for QuPath…", self._outlines)
        self.table = self.addAction("Worklist (CSV)…", self._table)
        self.reviews = self.addAction("All reviews, audit and reports…", self._reviews)
        self.training = self.addAction("Reviews for training…", self._training)
        self.model = self.addAction("Model, for a colleague…", self._model)
        self.aboutToShow.connect(self._enable)

    @property
    def busy(self) -> bool:
        return any(each.busy for each in self._runners)

    def save_case(self, suffix: str) -> None:
        if export := self._disclosure.case_export():
            stem, write = export
            self._save_file(f"{stem}{suffix}", write)

    def _enable(self) -> None:
        self._worklist.sync()
        for action in (self.report, self.regions, self.outlines):
            action.setEnabled(self._canvas.viewed is not None)
        self.model.setEnabled(self._analysis.model is not None)
        # Until all slides are looked up, reviews that are on disk would be missing.
        ready = self._disclosure.settled and bool(self._disclosure.slides)
        for action in (self.training, self.case_pdf, self.case_html, self.findings):
            action.setEnabled(ready)
        for action in (self.table, self.reviews):
            action.setEnabled(ready and not self._disclosure.blind)

    def _complete_result(self) -> Result | None:
        result = self._canvas.result
        return result if result and result.complete else None

    def _findings(self) -> None:
        if export := self._disclosure.findings_export():
            self._save_file(f"{export[0]}-findings.csv", export[1])

    def _outlines(self) -> None:
        if (viewed := self._canvas.viewed) and (slide := self._worklist.current):
            origin, counted = viewed.slide.source.info.bounds_origin, self._counted()
            name = f"{slide_id(slide.path.name)}-findings.geojson"
            self._save_file(name, lambda path: write_findings(path, origin, *counted))

    def _report(self) -> None:
        viewed, result, slide = self._canvas.viewed, self._complete_result(), self._worklist.current
        if viewed and slide:
            opened = viewed.slide
            review = replace(slide.labelled(slide.review), patient=slide.patient)
            name = f"{slide_id(slide.path.name)}-report.html"
            said = (result, review, slide.is_of_nodes)
            self._save_file(name, lambda path: write_report(path, opened, *said))

    def _regions(self) -> None:
        viewed, result, slide = self._canvas.viewed, self._complete_result(), self._worklist.current
        if viewed and slide:
            origin, review = viewed.slide.source.info.bounds_origin, slide.review
            name = f"{slide_id(slide.path.name)}-regions.geojson"
            self._save_file(name, lambda path: write_regions(path, origin, result, review))

    def _table(self) -> None:
        if write := self._disclosure.table_export():
            self._save_file("worklist.csv", write)

    def _reviews(self) -> None:
        if write := self._disclosure.reviews_export():
            self._save_folder(write)

    def _training(self) -> None:
        self._save_folder(self._disclosure.training_export())

    def _model(self) -> None:
        if model := self._analysis.model:
            self._save_file(model.path.name, partial(export_model, model.path))

    def _save_folder(self, write: Callable[[Path, Progress], str]) -> None:
        title, start = "Choose where to put the new folder of reviews", recent.exports_folder()
        if parent := QFileDialog.getExistingDirectory(self.parentWidget(), title, str(start)):
            recent.remember("exports", Path(parent))
            self._run(partial(write, Path(parent)))

    def _save_file(self, name: str, write: Callable[[Path], None]) -> None:
        suffix, start = Path(name).suffix, str(recent.exports_folder() / name)
        kind = f"{suffix[1:].upper()} (*{suffix})"
        chosen, _ = QFileDialog.getSaveFileName(self.parentWidget(), "Export", start, kind)
        if not chosen:
            return
        path = Path(chosen)
        # The dialog asked about replacing the name as typed, not about the one with the suffix.
        if not path.suffix and not (whole := path.with_suffix(suffix)).exists():
            path = whole
        recent.remember("exports", path.parent)

        def work(_: Progress) -> str:
            write(path)
            return f"Saved {path}."

        self._run(work)

    def _run(self, work: Callable[[Progress], str]) -> None:
        # Each has a runner of its own, since a shared one would cancel the export before it.
        messages, runner = self._messages, self._tasks.runner(writes_files=True)
        self._runners = [*(each for each in self._runners if each.busy), runner]
        runner.start(lambda progress: [work(progress)], messages.show, messages.show_error)
        messages.show("Exporting…")
