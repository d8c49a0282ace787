"""Work on a background thread, with progress and cancelling."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QCoreApplication, QObject, Qt, Signal

from ..base.errors import UfcmilError
from ..base.progress import Progress

_REPORT_EVERY_SECONDS = 0.1


class _CancelledError(BaseException):
    """Ends a cancelled job. No decoder catches it, as it is not an Exception."""


class Job(QObject):
    """Work on a thread. Its signals arrive on the interface's thread, and none after `cancel`."""

    progressed = Signal(str, float, float)
    yielded = Signal(object)
    failed = Signal(object)
    finished = Signal()
    _posted = Signal(str, tuple)

    def __init__(self, work: Callable[[Progress], Iterable[object] | None]) -> None:
        super().__init__()
        self._work = work
        self._cancelled = threading.Event()
        self._reported = ("", 0.0)
        self._thread = threading.Thread(target=self._run, name="ufcmil-job")
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        QCoreApplication.instance().aboutToQuit.connect(self.cancel)

    def start(self) -> None:
        self._thread.start()

    def cancel(self) -> None:
        self._cancelled.set()

    def wait(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        try:
            for item in self._work(self._report) or ():
                self._post("yielded", item)
        except _CancelledError:
            return
        except UfcmilError as error:
            self._post("failed", error)
        except Exception as error:
            logging.getLogger("ufcmil").exception("Unexpected error")
            self._post("failed", UfcmilError(f"Unexpected {type(error).__name__}: {error}"))
        self._post("finished")

    def _report(self, stage: str, done: float, total: float) -> None:
        if self._cancelled.is_set() or not threading.main_thread().is_alive():
            raise _CancelledError
        last_stage, last_time = self._reported
        if stage != last_stage or time.monotonic() - last_time > _REPORT_EVERY_SECONDS:
            self._reported = (stage, time.monotonic())
            self._post("progressed", stage, float(done), float(total))

    def _post(self, signal: str, *arguments: object) -> None:
        with suppress(RuntimeError):  # Qt has already destroyed this object at exit
            self._posted.emit(signal, arguments)

    def _deliver(self, signal: str, arguments: tuple[object, ...]) -> None:
        if not self._cancelled.is_set():
            getattr(self, signal).emit(*arguments)


class Lane:
    """A place for one job at a time. `then` is called whenever one has ended, well or badly."""

    def __init__(self, then: Callable[[], None] | None = None) -> None:
        self._then = then
        self._job: Job | None = None
        self.subject: Any = None  # what its owner last had it work on

    @property
    def busy(self) -> bool:
        return self._job is not None

    def start(
        self,
        work: Callable[[Progress], Iterable[Any]],
        yielded: Callable[[Any], None],
        failed: Callable[[UfcmilError], None] | None = None,
        progressed: Progress | None = None,
    ) -> None:
        """Start a job, in place of any that is running."""
        self.stop()
        job = self._job = Job(work)
        for signal, slot in (
            (job.yielded, yielded),
            (job.failed, failed),
            (job.progressed, progressed),
        ):
            if slot:
                signal.connect(slot)
        job.finished.connect(self._finished)
        job.start()

    def stop(self, wait: bool = False) -> None:
        job, self._job = self._job, None
        if job:
            job.cancel()
            if wait:
                job.wait()

    def _finished(self) -> None:
        self._job = None
        if self._then:
            self._then()
