"""Requests and responses between this program and its child processes.

While it works on a request, a child may send notes, and waits for a reply to each. It ends with an
answer or a `UfcmilError`. Requests are served concurrently. A child also reports the files whose
reads have stalled. Messages are pickled, and are never stored.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from .errors import UfcmilError
from .stalled_reads import PendingRead, stalled

# Sends a note to whoever made the request, and returns their reply.
SendNote = Callable[[object], Any]

_REQUEST, _NOTE, _REPLY, _CANCEL, _ANSWER, _ERROR, _STALLED = range(7)
_NO_REQUEST = 0
_TICK_SECONDS, _DYING_SECONDS = 0.5, 5
_PIPE_BYTES = 2**20


class ChildDiedError(Exception):
    """The child process ended before it answered."""


class ChildHungError(Exception):
    """The child process was silent for too long, or until the user gave up. It is stopped."""


class _RequestCancelled(BaseException):
    """Ends a request that nobody waits for. No library catches it, as it is not an Exception."""


class ChildProcess:
    """A child process that runs a module which calls `serve`. It is safe to use from any thread.

    `options` go to `subprocess.Popen`.
    """

    def __init__(self, module: str, **options: Any) -> None:
        # A program without a terminal has no standard error to hand on.
        options.setdefault("stderr", None if sys.__stderr__ else subprocess.DEVNULL)
        self._process = subprocess.Popen(
            # -P keeps the working folder, which may hold anyone's files, off the import path.
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            **options,
        )
        if sys.platform == "linux" and self._process.stdout:
            import fcntl

            with suppress(OSError):  # only faster
                fcntl.fcntl(self._process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self.started = self._ended = False
        self.stalled: list[Path] = []
        self._owner, self._numbers = os.getpid(), count(_NO_REQUEST + 1)
        self._inboxes: dict[int, SimpleQueue] = {}
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        for work in (self._write, self._read):
            threading.Thread(target=work, name=module, daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._ended and self._owner == os.getpid()

    def follow(
        self,
        *request: object,
        reply: Callable[[], object] = tuple,
        patience_seconds: float = 0,
        wait: PendingRead | None = None,
    ) -> Generator[Any, None, None]:
        """Send a request, and yield its notes and then its answer. Closing this cancels it.

        Args:
            reply: Gives the reply to each note.
            patience_seconds: How long the child may be silent before it is stopped; 0 for no limit.
            wait: The child is stopped if this is cancelled.
        """
        number, kind = next(self._numbers), _REQUEST
        inbox = self._inboxes[number] = SimpleQueue()
        self._send(number, kind, request)
        try:
            while kind != _ANSWER:
                kind, content = self._next(inbox, patience_seconds, wait)
                if kind == _ERROR:
                    raise content
                yield content
                if kind == _NOTE:
                    self._send(number, _REPLY, reply())
        finally:
            del self._inboxes[number]
            if kind != _ANSWER:
                self._send(number, _CANCEL, None)

    def ask(
        self, *request: object, patience_seconds: float = 0, wait: PendingRead | None = None
    ) -> Any:
        """Send a request, and return its answer. The arguments are those of `follow`."""
        *_, answer = self.follow(*request, patience_seconds=patience_seconds, wait=wait)
        return answer

    def tell(self, *request: object) -> None:
        """Make a request without waiting or locking, so that the garbage collector may do it."""
        self._send(_NO_REQUEST, _REQUEST, request)

    def stop(self) -> None:
        """End the process at once. That is safe, since every file is written atomically."""
        if self.alive:
            self._ended = True
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):  # a disk that hangs can hold it
                self._process.wait(_DYING_SECONDS)

    def _send(self, *message: object) -> None:
        self._outbox.put(pickle.dumps(message))

    def _next(
        self, inbox: SimpleQueue, patience_seconds: float, wait: PendingRead | None
    ) -> tuple[int, Any]:
        # Counted in ticks, so that time spent starting, suspended or asleep is not a hang.
        ticks = 0
        while not 0 < patience_seconds < ticks * _TICK_SECONDS:
            alive = self.alive
            with suppress(Empty):
                return inbox.get(timeout=_TICK_SECONDS * alive)
            if wait and wait.cancelled:
                break
            if not alive:
                raise ChildDiedError
            ticks += self.started
        self.stop()
        raise ChildHungError

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while message := self._outbox.get():
                pipe.write(message)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with suppress(Exception), self._process.stdout as pipe:  # a cut message fails in many ways
            while True:
                number, *message = pickle.load(pipe)
                self.started = True
                if message[0] == _STALLED:
                    self.stalled = message[1]
                if inbox := self._inboxes.get(number):
                    inbox.put(message)
                del message, inbox
        self.stop()
        self._outbox.put(b"")


def serve(handle: Callable[..., object], threads: int) -> None:
    """Answer each request with `handle(send_note, *request)`, until the parent process is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when this process ends
    # Whatever a library prints or reads must not touch the messages.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    sending, inboxes = threading.Lock(), dict[int, SimpleQueue]()

    def send(*message: object) -> None:
        with sending, suppress(OSError):  # the parent is gone, which ends the loop below
            pickle.dump(message, outgoing, pickle.HIGHEST_PROTOCOL)
            outgoing.flush()

    def work(number: int, inbox: SimpleQueue, request: tuple) -> None:
        def send_note(note: object) -> Any:
            send(number, _NOTE, note)
            kind, content = inbox.get()
            if kind == _CANCEL:
                raise _RequestCancelled
            return content

        try:
            send(number, _ANSWER, handle(send_note, *request))
        except UfcmilError as error:
            send(number, _ERROR, error)
        except _RequestCancelled:
            pass
        except BaseException:
            with suppress(OSError):  # the terminal may be gone, and the parent must not wait
                traceback.print_exc()
            os._exit(1)
        inboxes.pop(number, None)

    def report_stalls() -> None:
        told: list[Path] = []
        while True:
            time.sleep(_TICK_SECONDS)
            if (now := stalled()) != told:
                send(_NO_REQUEST, _STALLED, told := now)

    pool = ThreadPoolExecutor(threads)
    send(_NO_REQUEST, _ANSWER, None)
    threading.Thread(target=report_stalls, daemon=True).start()
    try:
        while True:
            number, kind, content = pickle.load(incoming)
            if kind == _REQUEST:
                inboxes[number] = new = SimpleQueue[Any]()
                pool.submit(work, number, new, content)
            elif inbox := inboxes.get(number):
                inbox.put((kind, content))
    finally:
        os._exit(0)  # without waiting for work that hangs
