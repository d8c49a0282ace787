"""Keeping up with what other windows save beside the listed slides."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from qtpy.QtCore import QObject, QTimer

from ..base.errors import UfcmilError
from ..base.locations import REVIEWS
from ..base.progress import Progress
from ..reviews.entry import Entry
from ..reviews.patients import PATIENTS_NAME
from ..reviews.storage.folders import FolderIndex, folder_stamp
from ..reviews.storage.log import ReviewLog
from ..reviews.storage.store import ReviewStore, Stored, Unlisted
from ..slide.finding import slide_stamp
from .job import Lane
from .session import Session

_EVERY_MS = 3000
# Each look checks the files of the open case, and of so many other slides in turn.
_FILES_CHECKED = 100

_Logs = dict[ReviewLog, Entry]


class _Look(NamedTuple):
    """What to look at. `new` logs were opened since the last look."""

    folders: FolderIndex
    logs: _Logs
    new: set[ReviewLog]
    stamps: dict[Entry, str | None]
    settled: bool
    needs_unlisted: bool


class _News(NamedTuple):
    tables: dict[Path, float]
    stored: list[tuple[Entry, ReviewLog, Stored]]
    unlisted: tuple[Unlisted, ...] | None
    changed_files: list[Entry]


class Colleagues(QObject):
    """Looks at the folders of reviews every few seconds, and reads those that have changed.

    It also finds the reviews of slides that are not listed, and slides that have been replaced.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self.lane = session, Lane(self._look_if_unsettled)
        self._tables: dict[Path, float] = {}
        self._known: _Logs = {}
        self._turn = 0
        session.listed.connect(self._look_if_unsettled)
        QTimer(self, interval=_EVERY_MS, timeout=self.look).start()

    def look(self) -> None:
        worklist = self._session.worklist
        if self.lane.busy or self._session.background.finished or not worklist.entries:
            return
        entries = list(worklist.entries)
        logs = {entry.review_log: entry for entry in entries if entry.review_log}
        near = worklist.open_case.entries if worklist.open_case else ()
        first = self._turn if self._turn < len(entries) else 0
        self._turn = first + _FILES_CHECKED
        look = _Look(
            worklist.store.index,
            logs,
            logs.keys() - self._known.keys(),
            {entry: entry.stamp for entry in (*near, *entries[first : self._turn])},
            worklist.settled,
            logs != self._known or worklist.unlisted is None,
        )
        take = partial(self._take, logs, entries)
        self.lane.start(partial(_news, worklist.store, look), take, self._fail)

    def _look_if_unsettled(self) -> None:
        worklist = self._session.worklist
        if worklist.unlisted is None and not self.lane.busy and worklist.settled:
            self.look()

    def _fail(self, error: UfcmilError) -> None:
        self._session.worklist.unlisted = self._session.worklist.unlisted or ()
        self._session.report(error)

    def _take(self, logs: _Logs, entries: list[Entry], news: _News) -> None:
        session, worklist = self._session, self._session.worklist
        changed = [e for e, log, found in news.stored if e.review_log is log and e.catch_up(found)]
        self._known, before = logs, worklist.unlisted
        if entries == worklist.entries and news.unlisted not in (None, before):
            worklist.unlisted = news.unlisted
        if regrouped := news.tables != self._tables:
            self._tables = news.tables
            worklist.read_patients()
        if replaced := [entry for entry in news.changed_files if entry in worklist.entries]:
            session.notice_new_files(replaced)
        if session.entry in changed or regrouped:
            session.changed.emit()
        if changed or regrouped or worklist.unlisted is not before:
            session.listed.emit()


def _news(store: ReviewStore, look: _Look, progress: Progress) -> Iterator[_News]:
    changed, stored = look.folders.refresh(), []
    for log, entry in look.logs.items():
        progress("", 0, 0)  # ends here if cancelled
        log.share_left_over()
        # While a network folder is away, what was read of it stays.
        if (log.digest[:8] in changed or log in look.new) and log.slide.parent.exists():
            stored.append((entry, log, log.look_again(afresh=False)))
    digests = (log.digest for log in look.logs)
    # Until every slide's digest is known, any review would seem to be of one that is gone.
    wanted = look.settled and (changed or look.needs_unlisted)
    unlisted = store.unlisted(digests) if wanted else None
    paths = (folder / REVIEWS / PATIENTS_NAME for folder in look.folders.slide_folders)
    tables = {path: stamp for path in paths if (stamp := folder_stamp(path))}
    yield _News(tables, stored, unlisted, [e for e, was in look.stamps.items() if _differs(e, was)])


def _differs(entry: Entry, stamp: str | None) -> bool:
    """Whether another file has taken a slide's place. One out of reach does not count."""
    with suppress(OSError):
        return stamp not in (None, slide_stamp(entry.path))
    return False
