import napari
import napari.settings
import pytest
from driving import PATIENCE_MS, analysis_processes, no_worker_is_left, open_panel
from in_process import stand_in
from qtpy.QtWidgets import QFileDialog
from support import slide_pixels, write_tiff

from napari_ufcmil.features.encoders.weights import remember_weights
from napari_ufcmil.plugin import recent
from napari_ufcmil.plugin.display import why_no_window


@pytest.fixture
def viewer(request, tmp_path, monkeypatch, tiny_weights):
    if reason := why_no_window():
        pytest.skip(reason)
    qtbot = request.getfixturevalue("qtbot")
    monkeypatch.setenv("UFCMIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    remember_weights(tiny_weights)
    recent.remember_choice("model", "")  # not her first day, on which a model is chosen for her
    if not request.node.get_closest_marker("real_processes"):
        stand_in(monkeypatch)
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
