"""A slide that is open in the decoding process, where a crash or a hang harms no other."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import CrashError, SlideError
from ..source import SourceInfo
from .process import DecodingProcess, Died, Hung, patience_seconds

_handles = count()
_shared: list[DecodingProcess] = []
_starting = threading.Lock()


def shared_process() -> DecodingProcess:
    with _starting:
        if not (_shared and _shared[0].alive):
            _shared[:] = [DecodingProcess()]
        return _shared[0]


class RemoteSource:
    """A `Pixels`. When the shared process dies, each slide that was being read gets one of its own,
    which shows whose fault it was.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._absolute = path, path.absolute()
        self._handle = next(_handles)
        self._process: DecodingProcess | None = None
        self._release: Callable[[], object] = lambda: None
        self._suspect = False
        self._failure = ""
        self._opening = threading.Lock()
        self.info: SourceInfo
        self._ask(None, ())

    def apply(self, function: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        return self._ask(function, arguments)

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.alive:
            with suppress(Died, Hung):  # waited for, since Windows locks a file that is open
                process.ask(self._handle, None, ())
        self._release()

    def _ask(self, function: Callable[..., np.ndarray] | None, arguments: object) -> Any:
        while not self._failure:
            alone = self._suspect
            try:
                process = self._opened()
                return function and self._named(process.ask(self._handle, function, arguments))
            except Hung:
                self._failure = (
                    f"its decoder did not answer in {patience_seconds():g} s. Check the file and "
                    "its disk; for a slow one, set UFCMIL_READ_TIMEOUT to more seconds."
                )
            except Died:
                self._suspect = True
                if alone and not self._failure:
                    self._failure = (
                        "it crashes its decoder, or memory ran out. Copy or export it again."
                    )
        raise CrashError(f"{self._path}: {self._failure}")

    def _opened(self) -> DecodingProcess:
        with self._opening:
            if not (self._process and self._process.alive):
                if self._suspect:
                    process = DecodingProcess()
                    self._release = weakref.finalize(self, process.stop)
                else:
                    process = shared_process()
                    self._release = weakref.finalize(self, process.tell, self._handle, None, ())
                self.info = self._named(process.ask(self._handle, self._absolute, ()))
                self._process = process
            return self._process

    def _named(self, answer: Any) -> Any:
        if isinstance(answer, SlideError):
            raise type(answer)(f"{self._path}: {answer}")
        return answer
