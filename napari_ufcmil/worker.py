"""The viewer's analysis process: requests on standard input, messages on standard output.

Both pipes join two processes of this program; nothing that crosses them is stored. The viewer
answers each progress message with whether to go on, and with the box in view. If not, this process
drops the slide and says no more of it.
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
from .settings import Zoom
from .slide.slide import open_slide
from .slide.source import Box
from .worklist.request import Request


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
                _analyse(send, pickle.load(sys.stdin.buffer))
            except _DroppedError:
                continue
            except UfcmilError as error:
                send("error", error)
            else:
                send("done", None)


def _analyse(send: Callable[[str, object], None], request: Request) -> None:
    in_view: Box | None = None

    def progress(*step: object) -> None:
        nonlocal in_view
        send("progress", step)
        try:
            go_on, in_view = pickle.load(sys.stdin.buffer)
        except EOFError:  # the viewer is gone
            os._exit(0)
        if not go_on:
            raise _DroppedError

    stamp = change_stamp(request.model) if request.model.is_file() else None
    analyser = _analyser(request.model, stamp, request.device, request.weights, request.zoom)
    with open_slide(request.slide, request.mpp) as slide:
        if request.explore:
            send("result", analyser.explore(slide, *request.explore, progress))
            return
        for result in analyser.stream(slide, progress, lambda: in_view):
            send("result", result)


@lru_cache(maxsize=1)
def _analyser(
    model_file: Path, stamp: str | None, device: str, weights: Path | None, zoom: Zoom
) -> Analyser:
    """Kept from slide to slide, until the model file or a setting changes."""
    return Analyser(model_file, device=device, encoder_weights=weights, zoom=zoom)


if __name__ == "__main__":
    serve()
