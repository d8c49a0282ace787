"""Analyses run in a process of their own, so that the viewer never loads torch.

Loading it after Qt crashes on Linux, where Triton's LLVM clashes with Mesa's, and can fail on
Windows. Even in a thread, the import would freeze the window.
"""

import pickle
import subprocess
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import UfcmilError
from ..progress import Progress
from ..result import Result
from ..slide.slide import Slide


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

    @property
    def alive(self) -> bool:
        return self._end.alive and self._process.poll() is None

    def stop(self) -> None:
        """At once, whatever it is doing: every file that it writes is written atomically."""
        self._end()

    def stream(
        self, slide: Slide, model: Path, device: str, weights: Path | None, progress: Progress
    ) -> Iterator[Result]:
        """`Analyser.stream`, from the other process. It blocks, so call it from a job."""
        requests, messages = self._process.stdin, self._process.stdout
        assert requests is not None
        assert messages is not None
        mpp = slide.scale.mpp if slide.scale.origin == "given" else None
        model, weights = model.absolute(), weights and weights.absolute()
        try:
            pickle.dump((slide.path.absolute(), mpp, model, device, weights), requests)
            requests.flush()
            while True:
                kind, content = pickle.load(messages)
                if kind == "progress":
                    progress(*content)
                elif kind == "result":
                    yield content
                elif kind == "error":
                    raise content
                else:
                    return
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            self.stop()
            raise UfcmilError(
                f"{slide.path}: the analysis stopped unexpectedly; memory may have run out. "
                "Run it again, with the device set to cpu if it was on a GPU."
            ) from error


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:  # closes its pipes and collects it
        pass
