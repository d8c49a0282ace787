"""The viewer's training process. It teaches, saves what it taught, calibrates and trains."""

import logging
import os
from logging.handlers import BufferingHandler

from napari_ufcmil.base import cache
from napari_ufcmil.base.child import Say, serve
from napari_ufcmil.base.errors import unworded

from ..teaching.live import LiveTeacher
from .messages import ImproveRequest, SaveRequest, TeachRequest, TrainingProgress

_MOST_WARNINGS = 10**6


def _answer(say: Say, request: TeachRequest | SaveRequest | ImproveRequest) -> object:
    def progress(stage: str, done: float, total: float) -> None:
        say(TrainingProgress(stage, done, total))

    try:
        if isinstance(request, TeachRequest):
            for note in LiveTeacher.of(request.inputs).mend(request, progress):
                say(note)
            return None
        if isinstance(request, SaveRequest):
            inputs = request.inputs
            LiveTeacher.of(inputs).model(inputs.outlined, progress).save(request.path)
            return request.path
        from ..improving import improve

        log, warnings = logging.getLogger("ufcmil"), BufferingHandler(_MOST_WARNINGS)
        warnings.setLevel(logging.WARNING)
        log.addHandler(warnings)
        try:
            with cache.in_use():
                comparison = improve(request, progress)
        finally:
            log.removeHandler(warnings)
        return comparison._replace(warnings=[each.getMessage() for each in warnings.buffer])
    except OSError as error:
        raise unworded(error) from error


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(2)  # behind the window, and ahead of the worklist's analyses
    serve(_answer, threads=1)
