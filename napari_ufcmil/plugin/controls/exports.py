"""The Export menu. Files are written off the interface's thread, and the panel says where."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMenu, QWidget

from ...results.export.geojson import write_regions
from ...results.export.report import write_report
from ...slide.finding import slide_id
from ...worklist.entry import State
from ...worklist.exports import write_training_set, write_worklist
from .. import recent
from ..job import Lane
from ..session import Session


class ExportMenu(QMenu):
    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self._session = session
        self.lane = Lane()
        self.report = self.addAction("Slide report (HTML)…", self._report)
        self.regions = self.addAction("Regions for QuPath…", self._regions)
        self.table = self.addAction("Worklist (CSV)…", self._table)
        self.training = self.addAction("Reviews for training…", self._training)
        self.aboutToShow.connect(self._enable)

    def _enable(self) -> None:
        session = self._session
        session.typing_ended.emit()
        session.notice_new_files()
        for action in (self.report, self.regions):
            action.setEnabled(bool(session.result and session.result.complete))
        # Until then, reviews that are on disk would be missing from the export.
        known = all(entry.state != State.NEW for entry in session.worklist.entries)
        for action in (self.table, self.training):
            action.setEnabled(known and bool(session.worklist.entries))

    def _report(self) -> None:
        viewed, result, entry = self._session.viewed, self._session.result, self._session.entry
        if viewed and result and entry:
            slide, review = viewed.slide, entry.review
            name = f"{slide_id(entry.path.name)}-report.html"
            self._save(name, lambda path: write_report(path, slide, result, review))

    def _regions(self) -> None:
        result, entry = self._session.result, self._session.entry
        if result and entry:
            name, review = f"{slide_id(entry.path.name)}-regions.geojson", entry.review
            self._save(name, lambda path: write_regions(path, result, review))

    def _table(self) -> None:
        entries = [replace(entry) for entry in self._session.worklist.ordered()]
        self._save("worklist.csv", lambda path: write_worklist(path, entries))

    def _training(self) -> None:
        entries = [replace(entry) for entry in self._session.worklist.entries]
        title = "Choose where to put the new folder of reviews"
        if parent := QFileDialog.getExistingDirectory(self.parentWidget(), title, str(_start())):
            recent.remember("exports", Path(parent))
            self._write(lambda: " ".join(write_training_set(Path(parent), entries)[1]))

    def _save(self, name: str, write: Callable[[Path], None]) -> None:
        suffix = Path(name).suffix
        chosen, _ = QFileDialog.getSaveFileName(
            self.parentWidget(), "Export", str(_start() / name), f"{suffix[1:].upper()} (*{suffix})"
        )
        if not chosen:
            return
        path = Path(chosen)
        # The dialog asked about replacing the name as typed, not about the one with the ending.
        if not path.suffix and not (whole := path.with_suffix(suffix)).exists():
            path = whole
        recent.remember("exports", path.parent)

        def work() -> str:
            write(path)
            return f"Saved {path}."

        self._write(work)

    def _write(self, work: Callable[[], str]) -> None:
        self.lane.stop(wait=True)
        self._say("Exporting…")
        self.lane.start(lambda _: [work()], self._say, self._session.report)

    def _say(self, message: str) -> None:
        with self._session.reporting():
            self._session.message = message


def _start() -> Path:
    return recent.recall("exports") or recent.recall("folder") or Path.home()
