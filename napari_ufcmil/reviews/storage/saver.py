"""Writing logs off the caller's thread: first to this computer's outbox, then beside the slide.

A log has one writer, and each save replaces its file by a longer one, so nothing needs a lock.
"""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...base.errors import UfcmilError
from ...base.files import write_text
from ...base.locations import REVIEWS, is_writable_folder, write_shared
from ..events import Event
from .folders import ReviewFile, log_name, outbox
from .log_format import LOG_SUFFIX, log_text, read_review_file

# Each save writes a whole file, so a long log is continued in a new one.
_LONGEST_LOG = 2**20
# A younger file in the outbox may be one that another window is about to share.
_ABANDONED_SECONDS = 2


class _Worker:
    """Runs jobs in order, on a thread that lasts while there are any."""

    def __init__(self, daemon: bool) -> None:
        self._daemon, self._running = daemon, False
        self._jobs: dict[object, Callable[[], object]] = {}
        self._lock = threading.Lock()

    def submit(self, key: object, job: Callable[[], object]) -> None:
        """Add a job, unless one with that key is still waiting."""
        with self._lock:
            self._jobs.setdefault(key, job)
            if not self._running:
                threading.Thread(target=self._run, name="ufcmil-save", daemon=self._daemon).start()
                self._running = True

    def wait(self, seconds: float | None) -> None:
        self.submit(done := threading.Event(), done.set)
        done.wait(seconds)

    def _run(self) -> None:
        while job := self._next():
            try:
                job()
            except Exception:
                logging.getLogger("ufcmil").exception("Unexpected error")

    def _next(self) -> Callable[[], object] | None:
        with self._lock:
            self._running = bool(self._jobs)
            return self._jobs.pop(next(iter(self._jobs))) if self._jobs else None


# A network disk that hangs must neither hold up the outbox nor keep the program from ending.
_LOCAL, _SHARED = _Worker(daemon=False), _Worker(daemon=True)


@dataclass(eq=False)
class WriterLog:
    """The events that one window has written to one review.

    `in_outbox` counts those that are saved in the outbox, and `shared` those beside the slide.
    """

    slide: Path
    digest: str
    owner: str
    writer: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    outbox: Path = field(default_factory=outbox)
    events: list[Event] = field(default_factory=list)
    in_outbox: int = 0
    shared: int = 0
    size: int = 0
    outbox_failed: bool = False
    share_failed: bool = False

    @property
    def name(self) -> str:
        return log_name(self.digest, self.owner, self.writer)

    @property
    def on_disk(self) -> bool:
        return max(self.in_outbox, self.shared) == len(self.events)

    @property
    def unsaved(self) -> bool:
        """Whether it could be saved in neither place."""
        return self.outbox_failed and self.share_failed and not self.on_disk

    def outbox_path(self, events: int) -> Path:
        # Its content never changes, so that any window may share it and then delete it.
        return self.outbox / f"{self.name}-{events}{LOG_SUFFIX}"


class LogSaver:
    """Saves one window's logs. `on_saved` is called on another thread after each attempt."""

    def __init__(self) -> None:
        self._logs: dict[str, list[WriterLog]] = {}
        self.on_saved: Callable[[], object] = lambda: None

    @property
    def logs(self) -> list[WriterLog]:
        return [log for logs in list(self._logs.values()) for log in logs]

    def logs_of(self, digest: str) -> Sequence[WriterLog]:
        return self._logs.get(digest, ())

    def log_for(self, slide: Path, digest: str, owner: str) -> WriterLog:
        """The log that takes the next event of a review."""
        logs = self._logs.setdefault(digest, [])
        for log in logs:
            if (log.slide, log.owner) == (slide, owner) and log.size < _LONGEST_LOG:
                return log
        logs.append(WriterLog(slide, digest, owner))
        return logs[-1]

    def append(self, log: WriterLog, event: Event) -> None:
        log.events.append(event)
        _LOCAL.submit(log, partial(self._write_outbox, log))

    def retry(self) -> None:
        """Try again to save whatever is not yet beside its slide."""
        for log in self.logs:
            if log.shared < len(log.events):
                _LOCAL.submit(log, partial(self._write_outbox, log))

    def flush(self, seconds: float | None = None) -> None:
        """Wait for all queued writes; for those beside the slides, at most `seconds`."""
        _LOCAL.wait(None)
        _SHARED.wait(seconds)
        _LOCAL.wait(None)

    def share_left_over(self, slide: Path, digest: str, file: ReviewFile) -> None:
        """Copy beside a slide what an earlier window could save only on this computer."""
        if not any(file.path.name.startswith(log.name) for log in self.logs_of(digest)):
            _SHARED.submit(file.path, partial(_share_left_over, slide, digest, file))

    def later(self, key: object, job: Callable[[], object]) -> None:
        """Queue a job that writes to this computer's own disk."""
        _LOCAL.submit(key, job)

    def _write_outbox(self, log: WriterLog) -> None:
        events, before = log.events[:], log.in_outbox
        if len(events) > max(log.in_outbox, log.shared):
            try:
                write_text(log.outbox_path(len(events)), log_text(str(log.slide), events))
                log.in_outbox, log.outbox_failed = len(events), False
                _remove(log.outbox_path(before))
            except UfcmilError:
                log.outbox_failed = True
        _SHARED.submit(log, partial(self._share, log))

    def _share(self, log: WriterLog) -> None:
        if len(events := log.events[:]) > log.shared:
            log.size = len(text := log_text(log.slide.name, events))
            try:
                _write_beside(log.slide, log.name + LOG_SUFFIX, text)
                log.shared, log.share_failed = len(events), False
                _LOCAL.submit((log, "clear"), partial(_clear_outbox, log))
            except UfcmilError:
                log.share_failed = True
        self.on_saved()


def _clear_outbox(log: WriterLog) -> None:
    if log.in_outbox <= log.shared:
        _remove(log.outbox_path(log.in_outbox))


def _share_left_over(slide: Path, digest: str, file: ReviewFile) -> None:
    with suppress(UfcmilError, OSError):  # it is tried again while the slide is listed
        contents, name = read_review_file(file.path), file.path.name
        if contents.problem or time.time() - file.path.stat().st_mtime < _ABANDONED_SECONDS:
            return
        if file.is_legacy:
            name = log_name(digest, file.owner, contents.events[0].writer) + LOG_SUFFIX
        if not (slide.parent / REVIEWS / name).exists():
            _write_beside(slide, name, log_text(slide.name, contents.events))
        if not file.is_legacy:
            file.path.unlink()


def _write_beside(slide: Path, name: str, text: str) -> None:
    # Where a network disk is not mounted, its empty folder would take the file, and then hide it.
    if not (is_writable_folder(slide.parent) and os.path.exists(slide)):  # noqa: PTH110 (never raises)
        raise UfcmilError(f"{slide.parent}: is read-only, or no longer holds the slide.")
    write_shared(slide.parent / REVIEWS / name, text)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
