"""Opening a slide ahead of time, or while the window waits and with a way to give up."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QDialog

from ...base.errors import CancelledReadError
from ...base.progress import Progress
from ...base.stalled_reads import cancel_reads, describe_stall
from ...slide.discovery import slide_stamp
from ..common.tasks import TaskManager
from ..common.widgets import Paragraph, button, column
from .layers import LayerData, read_layers

_SILENT_WAIT_SECONDS = 3
_POLL_MS = 50


class SlideReadAhead:
    """Holds the layers of the slide that is likely to be opened next."""

    def __init__(self, tasks: TaskManager) -> None:
        self._runner = tasks.runner()
        self._ready: dict[tuple[Path, float | None, str], list[LayerData]] = {}

    def start(self, path: Path, mpp: float | None) -> None:
        def work(_: Progress) -> Iterator[dict[tuple[Path, float | None, str], list[LayerData]]]:
            with suppress(OSError):  # any error is reported if that slide is opened
                yield {(path, mpp, slide_stamp(path)): _read(path, mpp)}

        self._runner.start(work, lambda ready: self._ready.update(ready))

    def take(self, path: Path, mpp: float | None, stamp: str | None) -> list[LayerData] | None:
        """Give up what was read, and return it if it is that file as it is now."""
        self._runner.cancel()
        ready, self._ready = self._ready, {}
        return ready.get((path, mpp, stamp or ""))


def _read(path: Path, mpp: float | None) -> list[LayerData]:
    layers = read_layers(path, mpp)
    np.asarray(layers[0][0][-1])  # napari reads the coarsest level on the main thread
    return layers


def open_layers(path: Path, mpp: float | None) -> list[LayerData]:
    """Read a slide's layers. If that stalls, show a dialog from which it can be cancelled."""
    opened: Future[list[LayerData]] = Future()

    def read() -> None:
        try:
            opened.set_result(_read(path, mpp))
        except BaseException as error:
            opened.set_exception(error)

    threading.Thread(target=read, name="ufcmil-opener", daemon=True).start()
    if wait([opened], _SILENT_WAIT_SECONDS).not_done:
        parent = QApplication.activeWindow()
        dialog = QDialog(parent, windowTitle="Opening a slide", minimumWidth=420)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        text = Paragraph(text=describe_stall(path))
        column(dialog, text, button("Stop waiting", dialog.reject), margin=12)
        QTimer(dialog, timeout=lambda: opened.done() and dialog.accept()).start(_POLL_MS)
        if not dialog.exec():
            cancel_reads(path)
            raise CancelledReadError.of(str(path))
    return opened.result()
