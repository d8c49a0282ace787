"""Analyses run in a process of their own, so that the viewer never loads torch.

Loading it after Qt crashes on Linux, where Triton's LLVM clashes with Mesa's, and can fail on
Windows. Even in a thread, the import would freeze the window.
"""

import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress

from ..errors import SlideError
from ..progress import Progress
from ..result import Result
from ..slide.source import Box
from ..worklist.request import Request


class AnalysisProcess:
    """Serves one analysis at a time, and keeps the model loaded between them."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            # -P keeps the working folder, which may hold anyone's files, off the import path.
            [sys.executable, "-P", "-m", "napari_ufcmil.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._end = weakref.finalize(self, _end, self._process)
        self._turn = threading.Lock()

    @property
    def alive(self) -> bool:
        return self._end.alive and self._process.poll() is None

    def stop(self) -> None:
        """At once, whatever it is doing: every file that it writes is written atomically."""
        self._end()

    def stream(
        self, request: Request, progress: Progress, in_view: Callable[[], Box | None]
    ) -> Iterator[Result]:
        """`Analyser.stream`, from the other process. It blocks, so call it from a job.

        If `progress` raises, the process drops the slide and is free for the next.
        """
        with self._turn:
            progress("Loading the model", 0, 0)
            try:
                self._send(request)
                yield from self._receive(progress, in_view)
            except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
                self.stop()
                raise SlideError(
                    f"{request.slide}: the analysis stopped unexpectedly; memory may have run out. "
                    "Run it again, with the device set to cpu if it was on a GPU."
                ) from error

    def _send(self, message: object) -> None:
        assert self._process.stdin is not None
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()

    def _receive(self, progress: Progress, in_view: Callable[[], Box | None]) -> Iterator[Result]:
        assert self._process.stdout is not None
        while True:
            kind, content = pickle.load(self._process.stdout)
            if kind == "progress":
                go_on = False
                try:
                    progress(*content)
                    go_on = True
                finally:
                    self._send((go_on, in_view()))
            elif kind == "result":
                yield content
            elif kind == "error":
                raise content
            else:
                return


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:  # closes its pipes and collects it
        pass
