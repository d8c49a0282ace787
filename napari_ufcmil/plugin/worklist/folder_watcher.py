"""Polling the worklist's folders for what other windows and programs have saved there."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...base.errors import UfcmilError
from ...base.files import is_folder_away
from ...base.locations import REVIEWS
from ...base.progress import Progress
from ...reviews.entry import Entry
from ...reviews.patients import PATIENTS_NAME
from ...reviews.storage.folders import folder_stamp
from ...reviews.storage.log import ReviewLog
from ...reviews.storage.store import StoredReviews, UnlistedReviews
from ...slide.discovery import slide_stamp
from ...worklist.worklist import Worklist
from ..common.messages import Messages
from ..common.tasks import TaskManager
from .controller import WorklistController

_POLL_MS = 3000
# Each poll checks the files of the open case, and of this many other slides in turn.
_FILES_PER_POLL = 100


class _Changes(NamedTuple):
    patient_lists: dict[Path, float]
    reviews: list[tuple[Entry, ReviewLog, StoredReviews]]
    unlisted: tuple[UnlistedReviews, ...] | None
    to_check: list[Entry]


class FolderWatcher:
    """Finds colleagues' new reviews, reviews of unlisted slides, and changes to slide files."""

    def __init__(
        self,
        worklist: Worklist,
        controller: WorklistController,
        messages: Messages,
        tasks: TaskManager,
    ) -> None:
        self._worklist, self._controller = worklist, controller
        self._messages, self._tasks = messages, tasks
        self._runner = tasks.runner(self._poll_if_incomplete)
        self._patient_lists: dict[Path, float] = {}
        self._polled_logs: dict[ReviewLog, Entry] = {}
        self._next_file = 0
        controller.list_changed.connect(self._poll_if_incomplete)
        tasks.repeat(self.poll, _POLL_MS)

    @property
    def busy(self) -> bool:
        """Whether the reviews of unlisted slides, which cases need, have still to be read."""
        worklist = self._worklist
        return bool(worklist.entries) and worklist.unlisted is None and not self._tasks.closed

    def poll(self) -> None:
        worklist = self._worklist
        if self._runner.busy or not worklist.entries:
            return
        entries, store, index = list(worklist.entries), worklist.store, worklist.store.index
        logs = {entry.review_log: entry for entry in entries if entry.review_log}
        new_logs = logs.keys() - self._polled_logs.keys()
        open_case = worklist.open_case.entries if worklist.open_case else ()
        first = self._next_file if self._next_file < len(entries) else 0
        self._next_file = first + _FILES_PER_POLL
        checked = (*open_case, *entries[first : self._next_file])
        stamps = {entry: None if entry.unreachable else entry.stamp for entry in checked}
        known = worklist.unlisted or ()
        # Until every slide's digest is known, any review would seem to be of an unlisted slide.
        settled = worklist.settled
        needs_unlisted = logs != self._polled_logs or worklist.unlisted is None

        def find_changes(progress: Progress) -> Iterator[_Changes]:
            changed, reviews, unlisted = index.refresh(), [], None
            for log, entry in logs.items():
                progress("", 0, 0)  # raises if cancelled
                log.share_left_over()
                # While a network folder is unreachable, what was read from it stays.
                is_due = log.digest[:8] in changed or log in new_logs
                if is_due and not is_folder_away(log.slide.parent):
                    reviews.append((entry, log, log.read_stored(relist=False)))
            if settled and (changed or needs_unlisted):
                unlisted = store.unlisted(log.digest for log in logs)
                away = [each for each in known if is_folder_away(each.slide.parent)]
                paths_away = {each.slide for each in away}
                unlisted = (*(e for e in unlisted if e.slide not in paths_away), *away)
            paths = (folder / REVIEWS / PATIENTS_NAME for folder in index.slide_folders)
            patient_lists = {path: stamp for path in paths if (stamp := folder_stamp(path))}
            seen = (entry for entry in stamps if entry.stamp or entry.unreachable)
            to_check = [entry for entry in seen if _stamp_now(entry) != stamps[entry]]
            yield _Changes(patient_lists, reviews, unlisted, to_check)

        self._runner.start(find_changes, partial(self._apply, logs, entries), self._on_error)

    def _poll_if_incomplete(self) -> None:
        if self.busy and not self._runner.busy and self._worklist.settled:
            self.poll()

    def _on_error(self, error: UfcmilError) -> None:
        self._worklist.unlisted = self._worklist.unlisted or ()
        self._messages.show_error(error)

    def _apply(self, logs: dict[ReviewLog, Entry], entries: list[Entry], found: _Changes) -> None:
        worklist = self._worklist
        changed = [
            entry
            for entry, log, stored in found.reviews
            if entry.review_log is log and entry.catch_up(stored)
        ]
        self._polled_logs, unlisted_before = logs, worklist.unlisted
        if entries == worklist.entries and found.unlisted not in (None, unlisted_before):
            worklist.unlisted = found.unlisted
        if new_patients := found.patient_lists != self._patient_lists:
            self._patient_lists = found.patient_lists
            worklist.read_patients()
        if to_check := [entry for entry in found.to_check if entry in worklist.entries]:
            self._controller.check_files(to_check)
        if changed or new_patients or worklist.unlisted is not unlisted_before:
            self._controller.refresh()


def _stamp_now(entry: Entry) -> str | None:
    """The stamp of a slide's file; None while it is unreachable."""
    try:
        return slide_stamp(entry.path)
    except OSError:
        return None
