"""The decoding process as its callers see it. Nothing that crosses its pipes is stored."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import Any

from ...errors import UfcmilError

_PATIENCE_SECONDS = 120
_TICK_SECONDS = 0.5
_PIPE_BYTES = 2**20


class Died(Exception):
    pass


class Hung(Exception):
    pass


class DecodingProcess:
    """Safe to call from several threads, which it serves side by side."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._process = _start()
        self._numbers = count(1)
        self._ready: Future[Any] = Future()
        self._waiting = {0: self._ready}
        self._requests: SimpleQueue[bytes] = SimpleQueue()
        self._ended = threading.Event()
        for work in (self._write, self._read):
            threading.Thread(target=work, name="slide-decoding", daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._ended.is_set() and self._owner == os.getpid()

    def ask(self, *request: object) -> Any:
        while not wait([self._ready], _TICK_SECONDS).done:
            if not self.alive:
                raise UfcmilError(
                    "The slide decoders do not start. This command shows why: "
                    f'"{sys.executable}" -c "import {__package__}.server"'
                )
        answer: Future[Any] = Future()
        self._waiting[number := next(self._numbers)] = answer
        self._requests.put(pickle.dumps((number, *request)))
        # Counted in ticks, so that time spent suspended or asleep is not taken for a hang.
        for _ in range(round(patience_seconds() / _TICK_SECONDS) + 1):
            alive = self.alive
            if wait([answer], _TICK_SECONDS * alive).done:
                return answer.result()
            if not alive:
                raise Died
        self.stop()
        raise Hung

    def tell(self, *request: object) -> None:
        """Waits for nothing and takes no lock, so the garbage collector may call it."""
        self._requests.put(pickle.dumps((-1, *request)))

    def stop(self) -> None:
        if self.alive:
            self._ended.set()
            self._process.kill()

    def _write(self) -> None:
        pipe = self._process.stdin
        assert pipe is not None
        with suppress(OSError), pipe:
            while request := self._requests.get():
                pipe.write(request)
                pipe.flush()

    def _read(self) -> None:
        pipe = self._process.stdout
        assert pipe is not None
        with suppress(Exception), pipe:  # a reply that is cut short fails in many ways
            while True:
                number, answer = pickle.load(pipe)
                if number in self._waiting:
                    self._waiting.pop(number).set_result(answer)
                del answer
        self.stop()
        self._requests.put(b"")
        self._process.wait()


def patience_seconds() -> float:
    given = os.environ.get("UFCMIL_READ_TIMEOUT") or str(_PATIENCE_SECONDS)
    if not (given.isdecimal() and int(given)):
        raise UfcmilError(f"UFCMIL_READ_TIMEOUT is “{given}”. Set it to whole seconds, as in 600.")
    return int(given)


def _start() -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        # -P keeps the working folder, which may hold anyone's files, off the import path.
        [sys.executable, "-P", "-m", f"{__package__}.server"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    if sys.platform == "linux" and process.stdout:
        import fcntl

        with suppress(OSError):  # only faster
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return process
