"""Opening a napari window with the panel docked, for `ufcmil view`."""

import gc
import inspect
import os
import sys
import threading
import warnings
from pathlib import Path

from ..analysis.process.client import start_early
from ..slide.process.remote import shared_process

_LEAVING_SECONDS = 60


def run_viewer(
    path: Path | None,
    model: Path | None,
    mpp: float | None,
    device: str,
    reader: str | None,
    blind: bool,
    cases: Path | None,
) -> None:
    # Tiles then decode off the main thread. napari reads this as it starts.
    os.environ.setdefault("NAPARI_ASYNC", "1")
    warnings.filterwarnings("ignore", "System theme detection")  # said at every start on PyQt5
    shared_process()  # these two processes start while napari does
    start_early()
    import napari
    from napari.utils.notifications import notification_manager

    show_qt5_its_plugins()
    viewer = napari.Viewer(title="UFC-MIL", show=False)
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    # napari's notice that PyQt5 is deprecated would be drawn before the layout, over the slide.
    with notification_manager.notification_ready.blocker():
        panel.window().showMaximized()
    panel.controllers.worklist.set_reader(reader or "")
    if blind:
        panel.controllers.worklist.set_blind(True)
    panel.ui.form.fill(model, device)
    if path:
        panel.open_at_start(path, mpp, cases)
    favour_the_window()
    napari.run()
    _leave()


def _leave() -> None:
    """Let the last files be written, but do not let a drive that hangs keep the program alive.

    The reviews are on this computer's disk by now, and every file is written atomically.
    """
    from .common.tasks import wait_for_tasks

    limit = threading.Timer(_LEAVING_SECONDS, os._exit, [0])
    limit.daemon = True
    limit.start()
    wait_for_tasks()


def show_qt5_its_plugins() -> None:
    """PyQt5 loses them if the path to it has a letter beyond Latin-1, as a user's name may."""
    from qtpy import PYQT5, QtCore

    if PYQT5:
        binding = Path(inspect.getfile(QtCore.QObject)).parent
        QtCore.QCoreApplication.addLibraryPath(str(binding / "Qt5" / "plugins"))


def favour_the_window() -> None:
    """Tune Python for a process that does nothing but show the viewer."""
    gc.freeze()  # a collection is then spared all that the libraries have loaded
    # Painting lets go of Python's lock hundreds of times, and a worker keeps it for this long.
    sys.setswitchinterval(0.0005)
