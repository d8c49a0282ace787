"""The decoding process: requests on standard input, replies on standard output, in any order."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import DecodeError, SlideError
from ..source import PixelSource
from .catalogue import open_source

_MOST_THREADS = 64


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends with the program that started it
    replies, turn = os.fdopen(os.dup(sys.stdout.fileno()), "wb"), threading.Lock()
    # Whatever a library prints must not land among the replies.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sources: dict[int, PixelSource] = {}

    def reply(number: int, answer: object) -> None:
        with turn:
            pickle.dump((number, answer), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()

    def work(number: int, handle: int, task: Path | Callable | None, arguments: Any) -> None:
        """A path is opened, a function is called on the source, and None closes it."""
        try:
            if isinstance(task, Path):
                sources[handle] = open_source(task)
                answer: object = sources[handle].info
            elif task:
                answer = task(sources[handle], *arguments)
            else:
                sources.pop(handle).close()
                answer = None
        except Exception as error:  # each decoder has exceptions of its own
            answer = _worded(error, opening=isinstance(task, Path))
        reply(number, answer)

    pool = ThreadPoolExecutor(_MOST_THREADS)
    reply(0, None)
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            pool.submit(work, *pickle.load(sys.stdin.buffer))
    os._exit(0)  # without waiting for a decoder that hangs


def _worded(error: Exception, opening: bool) -> SlideError:
    if isinstance(error, SlideError):
        return error
    if isinstance(error, MemoryError):
        return SlideError("memory ran out while it was decoded. Export it as a tiled TIFF.")
    if isinstance(error, OSError) and error.errno:
        return SlideError(f"cannot be read ({error.strerror}). Check the file and its disk.")
    cause = str(error) or type(error).__name__
    if opening:
        return SlideError(f"cannot be opened as a slide ({cause}). Copy or export it again.")
    return DecodeError(
        f"part of the image cannot be decoded ({cause}). Copy, export or scan the slide again."
    )


if __name__ == "__main__":
    serve()
