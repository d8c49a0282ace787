"""The Export menu. Files are written off the interface's thread, and the panel says where."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMenu, QWidget

from ...base.errors import UfcmilError, unworded
from ...base.files import write_bytes
from ...results.export.geojson import write_regions
from ...results.export.report import write_report
from ...results.result import Result
from ...slide.finding import slide_id
from ...worklist.entry import Entry, State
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
        known = all(entry.state != State.NEW for entry in session.worklist.entries)
        for action in (self.table, self.training):
            action.setEnabled(known and bool(session.worklist.entries))
        if session.worklist.blind:  # it holds the model's answers
            self.table.setEnabled(False)

    def _complete(self) -> Result | None:
        result = self._session.result
        return result if result and result.complete else None

    def _report(self) -> None:
        viewed, result, entry = self._session.viewed, self._complete(), self._session.entry
        if viewed and entry:
            slide, review = viewed.slide, entry.review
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
            self._save(model.path.name, partial(_copy_model, model.path))

    def _table(self) -> None:
        entries = [replace(entry) for entry in self._session.worklist.ordered()]
        self._save("worklist.csv", partial(_write_table, entries))

    def _training(self) -> None:
        entries = [replace(entry) for entry in self._session.worklist.entries]
        title = "Choose where to put the new folder of reviews"
        if parent := QFileDialog.getExistingDirectory(
            self.parentWidget(), title, str(recent.folder_for_exports())
        ):
            recent.remember("exports", Path(parent))
            self._write(lambda: " ".join(write_training_set(Path(parent), entries)[1]))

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


def _write_table(entries: list[Entry], path: Path) -> None:
    write_worklist(path, entries)
    for entry in entries:
        if entry.held:
            entry.note_sighting()


def _copy_model(model: Path, path: Path) -> None:
    if path.exists():
        raise UfcmilError(f"{path}: is there already, and no model is replaced. Choose a new name.")
    try:
        write_bytes(path, model.read_bytes())
    except OSError as error:
        raise unworded(error) from error
