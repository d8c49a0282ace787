"""The viewer's analysis process: requests on standard input, messages on standard output.

Both pipes join two processes of this program; nothing that crosses them is stored. The viewer
answers each progress message: True to go on, False to drop the slide and say no more of it.
"""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from .analysis import Analyser
from .errors import UfcmilError
from .files import change_stamp
from .slide.formats import open_slide


class _DroppedError(BaseException):
    """Not an Exception, so that no library's error handling takes it for its own."""


def serve() -> None:
    if hasattr(os, "nice"):
        os.nice(5)  # the window comes first
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the viewer decides when this process ends
    messages = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # Whatever a library prints must not land among the messages.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def send(kind: str, content: object) -> None:
        try:
            pickle.dump((kind, content), messages)
            messages.flush()
        except OSError:  # the viewer is gone
            os._exit(0)

    with suppress(EOFError):
        while True:
            try:
                _analyse(send, *pickle.load(sys.stdin.buffer))
            except _DroppedError:
                continue
            except UfcmilError as error:
                send("error", error)
            else:
                send("done", None)


def _analyse(
    send: Callable[[str, object], None],
    slide_file: Path,
    mpp: float | None,
    model_file: Path,
    device: str,
    encoder_weights: Path | None,
) -> None:
    def progress(*step: object) -> None:
        send("progress", step)
        try:
            go_on = pickle.load(sys.stdin.buffer)
        except EOFError:  # the viewer is gone
            os._exit(0)
        if not go_on:
            raise _DroppedError

    stamp = change_stamp(model_file) if model_file.is_file() else None
    analyser = _analyser(model_file, stamp, device, encoder_weights)
    with open_slide(slide_file, mpp) as slide:
        for result in analyser.stream(slide, progress):
            send("result", result)


@lru_cache(maxsize=1)
def _analyser(model_file: Path, stamp: str | None, device: str, weights: Path | None) -> Analyser:
    """Kept from slide to slide, until the model file or a setting changes."""
    return Analyser(model_file, device=device, encoder_weights=weights)


if __name__ == "__main__":
    serve()
