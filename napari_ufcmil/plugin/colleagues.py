"""Keeping up with what other windows save beside the listed slides."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from qtpy.QtCore import QObject, QTimer

from ..base.progress import Progress
from ..reviews.review_file import ReviewFile
from ..reviews.review_folder import Reads, folder_stamp, listing
from ..worklist.entry import Entry
from ..worklist.patients import PATIENTS_NAME
from .job import Lane
from .session import Session

_EVERY_MS = 3000

_Stamps = dict[Path, float | None]


class _News(NamedTuple):
    stamps: _Stamps
    reads: list[tuple[Entry, ReviewFile, Reads]]


class Colleagues(QObject):
    """Looks at the folders of reviews every few seconds, and reads those that have changed."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self.lane = session, Lane()
        self._stamps: _Stamps = {}
        QTimer(self, interval=_EVERY_MS, timeout=self.look).start()

    def look(self) -> None:
        if not (self.lane.busy or self._session.background.finished):
            entries = self._session.worklist.entries
            files = [(entry, entry.review_file) for entry in entries if entry.review_file]
            self.lane.start(partial(_news, files, self._stamps), self._take)

    def _take(self, news: _News) -> None:
        session, before, self._stamps = self._session, self._stamps, news.stamps
        changed = [
            e for e, file, reads in news.reads if e.review_file is file and e.catch_up(reads)
        ]
        tables = (path for path in news.stamps if path.name == PATIENTS_NAME)
        if regrouped := any(news.stamps[path] != before.get(path) for path in tables):
            session.worklist.read_patients()
        if session.entry in changed or regrouped:
            session.changed.emit()
        if changed or regrouped:
            session.listed.emit()


def _news(
    files: list[tuple[Entry, ReviewFile]], before: _Stamps, progress: Progress
) -> Iterator[_News]:
    folders = {folder for _, file in files for folder in file.folders}
    stamps = {p: folder_stamp(p) for folder in folders for p in (folder, folder / PATIENTS_NAME)}
    changed = {folder for folder in folders if stamps[folder] != before.get(folder)}
    once, reads = cache(listing), []
    for entry, file in files if changed else ():
        progress("", 0, 0)  # ends here if cancelled
        # While a network folder is away, what was read of it stays.
        if not changed.isdisjoint(file.folders) and file.slide.parent.exists():
            reads.append((entry, file, file.look_again(once)))
    yield _News(stamps, reads)
