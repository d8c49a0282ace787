"""The Export menu. Files are written off the interface's thread, and the panel says where."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMenu, QWidget

from ...base.files import unused_path
from ...base.progress import Progress
from ...model.card import export_model
from ...reports.cases.report import case_page
from ...reports.geojson import write_regions
from ...reports.slide_report import write_report
from ...results.result import Result
from ...reviews.audit import audit
from ...reviews.case import Case
from ...reviews.entry import Entry
from ...slide.finding import slide_id
from ...worklist.exports import write_training_set, write_worklist
from ...worklist.gathering import find_strays
from ...worklist.review_export import report_name, write_reviews
from ...worklist.worklist import Worklist
from .. import recent
from ..job import Lane
from ..session import Session


class ExportMenu(QMenu):
    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self._session = session
        self.lane = Lane()
        self.case_pdf = self.addAction("Case report (PDF)…", partial(self._case, ".pdf"))
        self.case_html = self.addAction("Case report (HTML)…", partial(self._case, ".html"))
        self.report = self.addAction("Slide report (HTML)…", self._report)
        self.regions = self.addAction("Regions for QuPath…", self._regions)
        self.table = self.addAction("Worklist (CSV)…", self._table)
        self.reviews = self.addAction("All reviews, audit and reports…", self._reviews)
        self.training = self.addAction("Reviews for training…", self._training)
        self.model = self.addAction("Model, for a colleague…", self._model)
        self.aboutToShow.connect(self._enable)

    def _enable(self) -> None:
        session = self._session
        session.typing_ended.emit()
        session.notice_new_files()
        for action in (self.report, self.regions):
            action.setEnabled(session.viewed is not None)
        self.model.setEnabled(session.worklist.model is not None)
        # Until then, reviews that are on disk would be missing from the export.
        known = session.worklist.settled
        for action in (self.table, self.reviews, self.training, self.case_pdf, self.case_html):
            action.setEnabled(known and bool(session.worklist.entries))
        if session.worklist.blind:  # they hold others' answers
            self.table.setEnabled(False)
            self.reviews.setEnabled(False)

    def _complete(self) -> Result | None:
        result = self._session.result
        return result if result and result.complete else None

    def _case(self, suffix: str) -> None:
        worklist, entry = self._session.worklist, self._session.entry
        if entry:
            copy = worklist.copy()
            cases, listed = copy.cases(), copy.entries[worklist.entries.index(entry)]
            case = next(case for case in cases if listed in case.entries)
            self._save(f"{report_name(case)}{suffix}", partial(_write_case, copy, case))

    def _reviews(self) -> None:
        worklist = self._session.worklist.copy()
        if parent := self._ask_for_folder():
            self._write(partial(_write_reviews, worklist, parent))

    def _report(self) -> None:
        viewed, result, entry = self._session.viewed, self._complete(), self._session.entry
        if viewed and entry:
            slide, review = viewed.slide, replace(entry.review, patient=entry.patient)
            name = f"{slide_id(entry.path.name)}-report.html"
            self._save(name, lambda path: write_report(path, slide, result, review))

    def _regions(self) -> None:
        viewed, result, entry = self._session.viewed, self._complete(), self._session.entry
        if viewed and entry:
            origin = viewed.slide.source.info.bounds_origin
            name, review = f"{slide_id(entry.path.name)}-regions.geojson", entry.review
            self._save(name, lambda path: write_regions(path, origin, result, review))

    def _model(self) -> None:
        if model := self._session.worklist.model:
            self._save(model.path.name, partial(export_model, model.path))

    def _table(self) -> None:
        entries = [replace(entry) for entry in self._session.worklist.ordered()]
        self._save("worklist.csv", partial(_write_table, entries))

    def _training(self) -> None:
        entries = [replace(entry) for entry in self._session.worklist.entries]
        if parent := self._ask_for_folder():
            self._write(lambda _: " ".join(write_training_set(parent, entries)[1]))

    def _ask_for_folder(self) -> Path | None:
        title, start = "Choose where to put the new folder of reviews", recent.folder_for_exports()
        if parent := QFileDialog.getExistingDirectory(self.parentWidget(), title, str(start)):
            recent.remember("exports", Path(parent))
        return Path(parent) if parent else None

    def _save(self, name: str, write: Callable[[Path], None]) -> None:
        suffix = Path(name).suffix
        chosen, _ = QFileDialog.getSaveFileName(
            self.parentWidget(),
            "Export",
            str(recent.folder_for_exports() / name),
            f"{suffix[1:].upper()} (*{suffix})",
        )
        if not chosen:
            return
        path = Path(chosen)
        # The dialog asked about replacing the name as typed, not about the one with the ending.
        if not path.suffix and not (whole := path.with_suffix(suffix)).exists():
            path = whole
        recent.remember("exports", path.parent)

        def work(_: Progress) -> str:
            write(path)
            return f"Saved {path}."

        self._write(work)

    def _write(self, work: Callable[[Progress], str]) -> None:
        self.lane.stop(wait=True)
        self._say("Exporting…")
        self.lane.start(lambda progress: [work(progress)], self._say, self._session.report)

    def _say(self, message: str) -> None:
        with self._session.reporting():
            self._session.message = message


def _write_case(worklist: Worklist, case: Case, path: Path) -> None:
    if worklist.blind:
        case_page(case, case.own, None).write(path)
        return
    audits = audit(worklist.cases(), worklist.card)
    case_page(case, case.own, audits).write(path)
    _note_sightings([case])


def _write_reviews(worklist: Worklist, parent: Path, progress: Progress) -> str:
    folder = unused_path(parent, f"readers-{datetime.now():%Y-%m-%d}")
    strays, problems = find_strays(worklist)
    written = write_reviews(folder, worklist, None, strays, progress)
    _note_sightings(case for case in worklist.cases() if case.reads)
    return " ".join([written.summary[-1], *problems, *written.problems])


def _note_sightings(cases: Iterable[Case]) -> None:
    for case in cases:
        if case.answer or any(read.owner != case.own.owner for read in case.reads):
            case.note_sighting()


def _write_table(entries: list[Entry], path: Path) -> None:
    write_worklist(path, entries)
    for entry in entries:
        if entry.held:
            entry.note_sighting()
