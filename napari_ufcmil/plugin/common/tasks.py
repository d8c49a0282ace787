"""Background threads, timers and child processes, with one owner that shuts them all down.

superqt's workers are not used, for two reasons. They can be cancelled only between two results,
and they share a pool with a thread for each core, which a few stalled reads would fill.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from psygnal import Signal
from qtpy import QtCore
from qtpy.QtCore import QObject, Qt, QTimer

from ...base.child_process import ChildProcess
from ...base.errors import UfcmilError, as_installation_error
from ...base.progress import Progress, no_progress

Process = TypeVar("Process", bound=ChildProcess)

_PROGRESS_INTERVAL_SECONDS = 0.1
# A file that is not written by then is finished after the window has closed.
_CLOSING_SECONDS = 2
_THREAD_NAME = "ufcmil-task"


class _TaskCancelled(BaseException):
    """Ends a cancelled task. It is not an Exception, so that no decoder catches it."""


class TaskManager(QObject):
    """The owner of all background work. After `shut_down`, nothing starts until `reopen`."""

    reopened = Signal()
    _posted = QtCore.Signal(object)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.closed = False
        self._runners: WeakSet[TaskRunner] = WeakSet()
        self._processes: list[LazyProcess[Any]] = []
        self._timers: list[Timer] = []
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)

    def runner(
        self, on_finished: Callable[[], object] | None = None, *, writes_files: bool = False
    ) -> "TaskRunner":
        """Make a runner for one kind of task.

        Args:
            on_finished: Called after each task that succeeds or fails, but not if it is cancelled.
            writes_files: Whether its tasks run one after another, and cancelling waits for them.
        """
        self._runners.add(runner := TaskRunner(self, on_finished, writes_files))
        return runner

    def process(self, start: Callable[[], Process]) -> "LazyProcess[Process]":
        """Make a handle to a child process, which `start` starts when it is first needed."""
        self._processes.append(process := LazyProcess(start))
        return process

    def timer(self, callback: Callable[[], object], delay_ms: int = 0) -> "Timer":
        """Make a timer that calls back once, however often it is started within the delay."""
        self._timers.append(timer := Timer(self, callback, delay_ms))
        return timer

    def repeat(self, callback: Callable[[], object], interval_ms: int) -> None:
        """Call back at an interval, except while shut down."""
        QTimer(self, timeout=partial(self._call, callback)).start(interval_ms)

    def post(self, callback: Callable[[], object]) -> None:
        """Have the main thread call back, unless it is shut down by then. Any thread may post."""
        with suppress(RuntimeError):  # at exit, Qt has already destroyed this object
            self._posted.emit(callback)

    def shut_down(self) -> None:
        """Cancel every task and timer, and end every child process."""
        self.closed = True
        for timer in self._timers:
            timer.cancel()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for runner in list(self._runners):
            runner.cancel(max(deadline - time.monotonic(), 0))
        for process in self._processes:
            process.stop()

    def reopen(self) -> None:
        self.closed = False
        self.reopened.emit()

    def _call(self, callback: Callable[[], object]) -> None:
        if not self.closed:
            callback()


def wait_for_tasks() -> None:
    """Wait for the threads that outlast a window, such as that of an export to a slow drive."""
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME:
            thread.join()


class TaskRunner:
    """Runs one background task at a time. Starting another cancels it.

    Callbacks run on the main thread, and a cancelled task calls none.
    """

    def __init__(
        self, manager: TaskManager, on_finished: Callable[[], object] | None, writes_files: bool
    ) -> None:
        self._manager, self._on_finished, self._writes_files = manager, on_finished, writes_files
        self._thread: threading.Thread | None = None
        self._writer: threading.Thread | None = None  # the last, even if it is cancelled
        self.subject: int | None = None

    @property
    def busy(self) -> bool:
        return self._thread is not None

    def start(
        self,
        work: Callable[[Progress], Iterable[Any] | None],
        on_result: Callable[[Any], object] | None = None,
        on_error: Callable[[UfcmilError], object] | None = None,
        on_progress: Progress = no_progress,
        subject: int | None = None,
    ) -> None:
        """Run `work` on a new thread.

        Args:
            work: Takes a progress callback, which raises once the task is cancelled.
            on_result: Called with each item that `work` yields.
            on_error: Called with the error that ended `work`.
            on_progress: Called for each new stage, and otherwise at most ten times a second.
            subject: The id of the slide that it works on, which is kept until the next task.
        """
        self._thread = None
        if not self._manager.closed:
            arguments = (self._writer, work, on_result, on_error, on_progress)
            self._thread = threading.Thread(None, self._run, _THREAD_NAME, arguments)
            self._writer = self._thread if self._writes_files else None
            self.subject = subject
            self._thread.start()

    def cancel(self, seconds: float | None = None) -> None:
        """Cancel the task. If it writes files, wait for it, but for no more than `seconds`."""
        self._thread = None
        if self._writer:
            self._writer.join(seconds)

    def _run(
        self,
        earlier_writer: threading.Thread | None,
        work: Callable[[Progress], Iterable[Any] | None],
        on_result: Callable[[Any], object] | None,
        on_error: Callable[[UfcmilError], object] | None,
        on_progress: Progress,
    ) -> None:
        thread, last_stage, last_time = threading.current_thread(), "", 0.0

        def deliver(callback: Callable[..., object] | None, *arguments: object) -> None:
            if callback:
                self._manager.post(lambda: self._thread is thread and callback(*arguments))

        def report(stage: str, done: float, total: float) -> None:
            nonlocal last_stage, last_time
            if self._thread is not thread or not threading.main_thread().is_alive():
                raise _TaskCancelled
            if stage != last_stage or time.monotonic() - last_time > _PROGRESS_INTERVAL_SECONDS:
                last_stage, last_time = stage, time.monotonic()
                deliver(on_progress, stage, done, total)

        if earlier_writer:
            earlier_writer.join()
        try:
            for item in work(report) or ():
                deliver(on_result, item)
        except _TaskCancelled:
            return
        except UfcmilError as error:
            deliver(on_error, error)
        except Exception as error:
            logging.getLogger("ufcmil").exception("Unexpected error")
            unexpected = UfcmilError(f"Unexpected {type(error).__name__}: {error}")
            deliver(on_error, as_installation_error(error) or unexpected)
        deliver(self._finish)

    def _finish(self) -> None:
        self._thread = None
        if self._on_finished:
            self._on_finished()


class LazyProcess(Generic[Process]):
    """A child process that starts on first use, and starts again if it has ended."""

    def __init__(self, start: Callable[[], Process]) -> None:
        self._start = start
        self._process: Process | None = None

    @property
    def running(self) -> Process | None:
        return self._process if self._process and self._process.alive else None

    def get(self) -> Process:
        self._process = self.running or self._start()
        return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()


class Timer:
    """A delayed call on the main thread, which merges the requests made while it is pending."""

    def __init__(self, manager: TaskManager, callback: Callable[[], object], delay_ms: int) -> None:
        self._manager, self._delay_ms = manager, delay_ms
        self._timer = QTimer(manager, singleShot=True, timeout=lambda: callback())

    @property
    def pending(self) -> bool:
        return not self._manager.closed and self._timer.isActive()

    def start(self, *, extra_ms: int = 0) -> None:
        if not (self._manager.closed or self.pending):
            self._timer.start(self._delay_ms + extra_ms)

    def restart(self) -> None:
        """Start the delay anew, even if a call is pending."""
        self.cancel()
        self.start()

    def cancel(self) -> None:
        self._timer.stop()
