"""The client of the decoding process, which keeps a decoder's crash or hang from the program."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ...base.child_process import ChildDiedError, ChildHungError, ChildProcess
from ...base.errors import CancelledReadError, CrashError, SlideError, UfcmilError
from ...base.stalled_reads import waiting_for
from ..decoder import SlideMetadata

_SERVER = f"{__package__}.server"
_PATIENCE_SECONDS = 120
_handles = count()
_shared: dict[int, ChildProcess] = {}
_starting = threading.Lock()


def patience_seconds() -> float:
    """How long a decoder may be silent before it counts as hung."""
    given = os.environ.get("UFCMIL_READ_TIMEOUT") or str(_PATIENCE_SECONDS)
    if not (given.isdecimal() and int(given)):
        raise UfcmilError(f"UFCMIL_READ_TIMEOUT is “{given}”. Set it to whole seconds, as in 600.")
    return int(given)


def _new_process() -> ChildProcess:
    return ChildProcess(_SERVER, {"OPENBLAS_NUM_THREADS": "1"}, quiet=True)


def shared_process(number: int = 0) -> ChildProcess:
    """A decoding process that all slides share. It is started if it is not running."""
    with _starting:
        if not (number in _shared and _shared[number].alive):
            _shared[number] = _new_process()
        return _shared[number]


class RemoteDecoder:
    """A slide that is open in the decoding process of this `number`.

    When the shared process dies, each slide that was being read gets one of its own, which shows
    which slide caused the crash.
    """

    def __init__(self, path: Path, absolute: Path, number: int) -> None:
        self._path, self._absolute, self._number = path, absolute, number
        self._handle = next(_handles)
        self._process: ChildProcess | None = None
        self._release: Callable[[], object] = lambda: None
        self._isolated = self._cancelled = False
        self._failure = ""
        self._opening = threading.Lock()
        self.info: SlideMetadata
        self._ask(None, ())

    def apply(self, function: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        return self._ask(function, arguments)

    def reopen(self) -> bool:
        return self._ask(self._absolute, ()) == self.info

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.alive:
            # This waits for the answer, since Windows locks a file while it is open.
            with suppress(ChildDiedError, ChildHungError, SlideError):
                self._call(process, None, ())
        self._release()

    def _ask(self, task: Callable[..., np.ndarray] | Path | None, arguments: object) -> Any:
        while not (self._failure or self._cancelled):
            was_isolated = self._isolated
            try:
                process = self._opened()
                return task and self._call(process, task, arguments)
            except ChildHungError:
                self._failure = (
                    f"its decoder did not answer in {patience_seconds():g} s. Check the file and "
                    "its disk; for a slow one, set UFCMIL_READ_TIMEOUT to more seconds."
                )
            except ChildDiedError:
                self._isolated = True
                if was_isolated and not self._failure:
                    self._failure = (
                        "it crashes its decoder, or memory ran out. Copy or export it again."
                    )
        if self._cancelled:
            raise CancelledReadError.of(str(self._path))
        raise CrashError(f"{self._path}: {self._failure}")

    def _opened(self) -> ChildProcess:
        with self._opening:
            if not (self._process and self._process.alive):
                if self._isolated:
                    process = _new_process()
                    self._release = weakref.finalize(self, process.stop)
                else:
                    process = shared_process(self._number)
                    self._release = weakref.finalize(self, process.tell, self._handle, None, ())
                self.info = self._call(process, self._absolute, ())
                self._process = process
            return self._process

    def _call(self, process: ChildProcess, *task: object) -> Any:
        try:
            with waiting_for(self._path) as wait:
                return process.ask(
                    self._handle, *task, patience_seconds=patience_seconds(), wait=wait
                )
        except ChildHungError:
            self._cancelled |= wait.cancelled
            raise
        except SlideError as error:
            raise type(error)(f"{self._path}: {error}") from None
        except ChildDiedError as error:
            if process.started:
                raise
            raise UfcmilError(
                f"The slide decoders stopped as they started ({error}). Close other programs, "
                "and try again."
            ) from error
