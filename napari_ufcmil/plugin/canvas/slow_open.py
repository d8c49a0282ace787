"""Opening a slide while the window waits, with a way to give up if its file does not answer."""

import threading
from concurrent.futures import Future, wait
from pathlib import Path

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QDialog

from ...base.errors import CancelledReadError
from ...base.stalled_reads import cancel_reads, describe_stall
from ..common.widgets import Paragraph, button, column
from .layers import LayerData, read_layers

_SILENT_WAIT_SECONDS = 3
_POLL_MS = 50


def open_layers(path: Path, mpp: float | None) -> list[LayerData]:
    """Read a slide's layers. If that stalls, show a dialog from which it can be cancelled."""
    opened: Future[list[LayerData]] = Future()

    def read() -> None:
        try:
            layers = read_layers(path, mpp)
            np.asarray(layers[0][0][-1])  # napari reads the coarsest level on the main thread
            opened.set_result(layers)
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
