import shutil
from functools import cache, partial

import napari
import napari.settings
import psutil
import pytest
from driving import PATIENCE_MS, SHARED_PIDS, analysis_processes, no_worker_is_left, open_panel
from qtpy.QtWidgets import QFileDialog
from support import slide_pixels, write_tiff

from napari_ufcmil.analysis.process.client import AnalysisProcess
from napari_ufcmil.features.encoders.weights import remember_weights
from napari_ufcmil.plugin.common import recent
from napari_ufcmil.plugin.display import why_no_window
from ufcmil_train.process.client import TrainingProcess


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Holds the cache and the data folder. Their paths stay, since a shared child has them."""
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def shared_process():
    """Gives the one real child process of a class, since each takes seconds to import torch.

    The window cannot stop it. A request that the window cancels is dropped by the protocol.
    """
    started = []

    @cache
    def get(kind):
        before = set(psutil.Process().children())
        started.append(process := kind())
        SHARED_PIDS.update(each.pid for each in set(psutil.Process().children()) - before)
        return process

    yield get
    for process in started:
        process.stop()


@pytest.fixture
def viewer(request, monkeypatch, tiny_weights, home, shared_process):
    if reason := why_no_window():
        pytest.skip(reason)
    qtbot = request.getfixturevalue("qtbot")
    shutil.rmtree(home)
    home.mkdir()
    monkeypatch.setenv("UFCMIL_CACHE", str(home / "cache"))
    monkeypatch.setenv("UFCMIL_DATA", str(home / "data"))
    remember_weights(tiny_weights)
    recent.remember("model", "")  # not a new user, for whom a model would be chosen
    if not request.node.get_closest_marker("real_processes"):

        def lend(kind):
            monkeypatch.setattr(shared_process(kind), "stop", lambda: None)
            return shared_process(kind)

        plugin = "napari_ufcmil.plugin"
        monkeypatch.setattr(
            f"{plugin}.worklist.analysis_queue.new_process", partial(lend, AnalysisProcess)
        )
        for module in ("controller", "improver"):
            monkeypatch.setattr(
                f"{plugin}.teaching.{module}.TrainingProcess", partial(lend, TrainingProcess)
            )
    # Settings that are never saved, so that the developer's own napari is left as it was.
    monkeypatch.setattr(napari.settings, "_SETTINGS", napari.settings.NapariSettings(None))
    window = napari.Viewer()
    window.window.resize(1366, 740)  # what a title bar leaves of 768
    yield window
    window.close()
    assert not analysis_processes()
    qtbot.waitUntil(no_worker_is_left, timeout=PATIENCE_MS)


@pytest.fixture
def panel(viewer, qtbot):
    return open_panel(qtbot, viewer)


@pytest.fixture
def slide_file(tmp_path):
    return write_tiff(tmp_path / "new.tiff", slide_pixels("tumour", 100), reductions=(4,))


@pytest.fixture
def answer(monkeypatch):
    """Stands in for the system's file dialogs."""

    def answer(path):
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(path), ""))

    return answer
