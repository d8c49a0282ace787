"""Requests and responses between this program and its child processes.

While it works on a request, a child may send notes, and waits for a reply to each. It ends with an
answer or a `UfcmilError`. Requests are served concurrently. A child also reports the files whose
reads have stalled. Messages are pickled, and are never stored.
"""

import ctypes
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from .errors import InstallationError, UfcmilError, as_installation_error
from .stalled_reads import PendingRead, stalled

# Sends a note to whoever made the request, and returns their reply.
SendNote = Callable[[object], Any]

# Without it, a program that the windowed viewer starts opens a console on Windows.
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)

_REQUEST, _NOTE, _REPLY, _CANCEL, _ANSWER, _ERROR, _STALLED = range(7)
_NO_REQUEST = 0
_GREETING = b"ufcmil: messages follow\n"  # before it comes what libraries print as they load
_TICK_SECONDS, _DYING_SECONDS = 0.5, 5
_PIPE_BYTES = 2**20
_LAST_LINE_OF_TRACEBACK = re.compile(r"[\w.]*(Error|Exception)(: .*)?")
_M_ARENA_MAX = -8  # from malloc.h
_NOT_CRASHES = (0, 1, -2, -9, -15, 15)  # on Windows, a process that is killed ends with 1 or 15


class ChildDiedError(Exception):
    """The child process ended before it answered. The message is the cause alone."""


class ChildHungError(Exception):
    """The child process was silent for too long, or until the user gave up. It is stopped."""


class _RequestCancelled(BaseException):
    """Ends a request that nobody waits for. No library catches it, as it is not an Exception."""


class ChildProcess:
    """A child process that runs a module which calls `serve`. It is safe to use from any thread.

    `env` adds to its environment. Unless it is `quiet`, its standard error goes on to ours.
    """

    def __init__(self, module: str, env: Mapping[str, str] = {}, quiet: bool = False) -> None:
        self._process = subprocess.Popen(
            # -P keeps the working folder, which may hold anyone's files, off the import path.
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONIOENCODING": "utf-8", **env},
            creationflags=NO_WINDOW,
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
        self._quiet, self._said_all = quiet, threading.Event()
        self._last_line = self._last_error = ""
        for work in (self._write, self._read, self._read_errors):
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
                raise self._cause_of_death()
            ticks += self.started
        self.stop()
        raise ChildHungError

    def _cause_of_death(self) -> ChildDiedError | InstallationError:
        self._said_all.wait(_DYING_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_DYING_SECONDS)
        cause = _crash(status := self._process.returncode or 0)
        if status == 1:  # as Python ends after a traceback
            cause = self._last_error or ("" if self.started else self._last_line)
        if cause and not self.started:
            return InstallationError.of(cause)
        return ChildDiedError(cause or "memory may have run out")

    def _read_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as pipe:
            for line in (each.decode("utf-8", "replace").rstrip() for each in pipe):
                self._last_line = line or self._last_line
                if _LAST_LINE_OF_TRACEBACK.fullmatch(line):
                    self._last_error = line
                if sys.stderr and not self._quiet:
                    with suppress(OSError, ValueError):  # the terminal or the log may be gone
                        sys.stderr.write(f"{line}\n")
        self._said_all.set()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while message := self._outbox.get():
                pipe.write(message)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with suppress(Exception), self._process.stdout as pipe:  # a cut message fails in many ways
            self.started = any(line.endswith(_GREETING) for line in pipe)
            while True:
                number, *message = pickle.load(pipe)
                if message[0] == _STALLED:
                    self.stalled = message[1]
                if inbox := self._inboxes.get(number):
                    inbox.put(message)
                del message, inbox
        with suppress(subprocess.TimeoutExpired):  # killing it would hide why it is ending
            self._process.wait(_TICK_SECONDS)
        self.stop()
        self._outbox.put(b"")


def _crash(status: int) -> str:
    """Word an exit status, if it is that of a crash. Being killed is not one."""
    if status in _NOT_CRASHES:
        return ""
    return f"it crashed: {signal.strsignal(-status) if status < 0 else f'status 0x{status:X}'}"


def allowed_cores() -> int:
    """Count the cores that this process may run on, which in a cluster's job are not all."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def give_back_memory() -> None:
    """Return what is free to the system. glibc keeps it for the thread that used it."""
    _call_glibc("malloc_trim", 0)


def share_freed_memory() -> None:
    """Let new threads use what the others have freed. glibc would give each its own arena."""
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def give_way(niceness: int) -> None:
    """Lower this process's priority. Windows has only one step short of idle."""
    if sys.platform == "win32":
        import psutil

        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(niceness)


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
        except BaseException as error:
            with suppress(OSError):  # the parent may be gone, and must never be left waiting
                traceback.print_exc()
            if not (failure := as_installation_error(error)):
                os._exit(1)
            send(number, _ERROR, failure)
        inboxes.pop(number, None)

    def report_stalls() -> None:
        told: list[Path] = []
        while True:
            time.sleep(_TICK_SECONDS)
            if (now := stalled()) != told:
                send(_NO_REQUEST, _STALLED, told := now)

    pool = ThreadPoolExecutor(threads)
    with suppress(OSError):
        os.write(outgoing.fileno(), _GREETING)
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
