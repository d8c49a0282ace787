"""The plugin in a real napari window."""

import copy
import hashlib
import os
import subprocess
import sys
import threading

import napari
import napari.settings
import numpy as np
import psutil
import pytest
from qtpy.QtCore import Qt
from support import (
    GLASS,
    PINK,
    hand_made_result,
    read_csv,
    slide_pixels,
    ufcmil,
    write_huge_tiff,
    write_tiff,
)

from napari_ufcmil.display import why_no_window
from napari_ufcmil.features.weights import remember_weights
from napari_ufcmil.plugin import layers
from napari_ufcmil.result import SlideRecord
from napari_ufcmil.settings import Tiling

pytestmark = pytest.mark.skipif(bool(why_no_window()), reason=str(why_no_window()))

PATIENCE_MS = 60_000


@pytest.fixture
def viewer(qtbot, tmp_path, monkeypatch):
    monkeypatch.setenv("UFCMIL_CACHE", str(tmp_path / "cache"))
    # Settings that are never saved, so that the developer's own napari is left as it was.
    monkeypatch.setattr(napari.settings, "_SETTINGS", napari.settings.NapariSettings(None))
    window = napari.Viewer()
    window.window.resize(1366, 768)
    yield window
    window.close()
    qtbot.waitUntil(no_worker_is_left, timeout=PATIENCE_MS)


@pytest.fixture
def panel(viewer, model_file, tiny_weights):
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    panel.form.fill(model_file, "cpu")
    remember_weights(tiny_weights)
    return panel


@pytest.fixture
def slide_file(tmp_path):
    return write_tiff(tmp_path / "new.tiff", slide_pixels("tumour", 100), reductions=(4,))


def no_worker_is_left():
    return not any(thread.name.startswith("ufcmil") for thread in threading.enumerate())


def click(qtbot, button):
    qtbot.mouseClick(button, Qt.MouseButton.LeftButton)


def run(qtbot, panel):
    click(qtbot, panel.run_button)
    qtbot.waitUntil(lambda: not panel.running, timeout=PATIENCE_MS)


def choose(box, text):
    index = box.findText(text, Qt.MatchFlag.MatchStartsWith)
    box.setCurrentIndex(index)
    box.activated.emit(index)


def shown(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def test_the_viewer_and_the_command_agree(qtbot, viewer, panel, slide_file, model_file, tmp_path):
    viewer.open(slide_file, plugin="napari-ufcmil")
    assert viewer.layers[0].multiscale
    assert viewer.canvas.overlays.scale_bar.visible
    run(qtbot, panel)
    # A store of its own, so that the command encodes the slide itself.
    options = ["--out", tmp_path, "--store", tmp_path / "other", "--device", "cpu"]
    assert ufcmil("predict", slide_file, "--model", model_file, *options) == 0

    (row,) = read_csv(tmp_path / "predictions.csv")
    assert panel.card.verdict.text() == f"Verdict: {row['verdict']}"
    assert f"{float(row['p_tumour']):.0%}" in panel.card.confidence.text()
    assert hashlib.sha256(model_file.read_bytes()).hexdigest()[:8] in panel.card.model.text()
    assert "at most 20 in 100" in panel.card.promise.text()
    *entropies, probability, sets, look_here, area, transfer = viewer.layers[1:]
    for layer in viewer.layers:
        layer.visible = True  # napari reads no value from a hidden layer
    patches = read_csv(tmp_path / "new" / "patches.csv")
    assert sum(np.isfinite(layer.data).sum() for layer in entropies) == len(patches)
    for patch in patches:
        centre_um = [(int(patch[axis]) + int(patch["size"]) / 2) * 0.5 for axis in "yx"]
        value = entropies[int(patch["level"])].get_value(centre_um, world=True)
        assert value == pytest.approx(float(patch["entropy"]), abs=1e-6)
        if patch["level"] == "2":
            lesion = probability.get_value(centre_um, world=True)
            assert lesion == pytest.approx(float(patch["p_tumour"]), abs=1e-6)
            state = sets.get_value(centre_um, world=True)
            assert str(state in (1, 4)) == patch["flagged"]
            assert str(state in (1, 2)) == patch["cannot_rule_out"]
            for layer, column in ((look_here, "look_here"), (area, "flagged_area")):
                assert str(layer.get_value(centre_um, world=True) == 1) == patch[column]
    assert "no patch-level guarantee" in transfer.name


@pytest.mark.parametrize("zoom", [0.4, 3])
def test_on_screen_the_maps_cover_the_tissue_and_nothing_else(qtbot, viewer, panel, tmp_path, zoom):
    pixels = np.full((4096, 4096, 3), 255, np.uint8)
    pixels[3072:3584, 2560:3072] = PINK
    panel.open(write_tiff(tmp_path / "a.tiff", pixels, 0.25, reductions=(4, 16)))
    lesion = np.full((32, 32), np.nan)
    lesion[24:28, 20:24] = 0.9
    record = SlideRecord("", "", (4096, 4096), 0.25)
    (viewed,) = layers.open_slides(viewer)
    layers.extend_maps(viewer, viewed, hand_made_result(lesion, 0.9, record, Tiling(patch_px=64)))
    viewer.canvas.overlays.scale_bar.visible = False
    viewer.scene.camera.center, viewer.scene.camera.zoom = (832, 704), zoom

    def screenshot(name):
        layers.show_only_map(viewer, viewed, name)
        qtbot.wait(50)
        return viewer.screenshot(flash=False)[..., :3].astype(int)

    def bounds(mask):
        return np.array([np.argwhere(mask).min(0), np.argwhere(mask).max(0)])

    bare = screenshot(None)
    tissue = bounds(bare[..., 0] - bare[..., 1] > (PINK[0] - PINK[1]) / 2)
    assert np.diff(tissue, axis=0)[0] == pytest.approx([128 * zoom] * 2, abs=3)
    for patch_map, _ in layers.open_maps(viewer, viewed):
        picture = screenshot(patch_map.name)
        assert np.abs(bounds(np.abs(picture - bare).sum(-1) > 10) - tissue).max() <= 1
        *ink, alpha = patch_map.rgba()[tuple(patch_map.level.cells[0])]
        expected = 255 * alpha * np.array(ink) + (1 - alpha) * np.array(PINK)
        assert picture[tuple(tissue.sum(0) // 2)] == pytest.approx(expected, abs=5)


def run_until_the_first_map(qtbot, panel, then):
    """Interrupt from within the first result's delivery, before any later one can arrive."""
    show = panel.card.show_result

    def interrupt(result):
        show(result)
        if result is not None:
            panel.card.show_result = show
            assert panel.progress.isVisible()
            assert not panel.run_button.isEnabled()
            then()

    panel.card.show_result = interrupt
    run(qtbot, panel)
    qtbot.waitUntil(no_worker_is_left, timeout=PATIENCE_MS)
    qtbot.wait(50)


def analysis_processes():
    return [p for p in psutil.Process().children() if "napari_ufcmil.worker" in p.cmdline()]


def test_cancelling_ends_the_work_and_gives_no_verdict(qtbot, viewer, panel, slide_file):
    before = analysis_processes()
    panel.open(slide_file)
    run_until_the_first_map(qtbot, panel, lambda: click(qtbot, panel.cancel_button))
    assert set(analysis_processes()) <= set(before)
    assert (len(viewer.layers), panel.card.verdict.text()) == (2, "No verdict yet")
    assert not panel.error.isVisible()
    run(qtbot, panel)
    assert len(viewer.layers) == 9


def test_a_result_never_lands_on_another_slide(qtbot, viewer, panel, slide_file):
    other = write_tiff(slide_file.with_name("other.tiff"), slide_pixels())
    panel.open(slide_file)
    run_until_the_first_map(qtbot, panel, lambda: panel.open(other))
    assert [layer.name for layer in viewer.layers] == ["other"]
    assert not panel.card.isVisible()


def test_a_killed_analysis_is_reported_and_the_window_lives(qtbot, panel, slide_file):
    before = analysis_processes()
    panel.open(slide_file)
    click(qtbot, panel.run_button)
    (process,) = set(analysis_processes()) - set(before)
    process.kill()
    qtbot.waitUntil(lambda: not panel.running, timeout=PATIENCE_MS)
    assert "new.tiff: the analysis stopped unexpectedly" in panel.error.text()


def test_closing_the_panel_in_mid_run_ends_the_work(qtbot, viewer, panel, slide_file):
    before = analysis_processes()
    panel.open(slide_file)
    click(qtbot, panel.run_button)
    viewer.window.remove_dock_widget(panel)
    assert set(analysis_processes()) <= set(before)
    assert not panel.running


def test_ufcmil_view_analyses_and_exits_without_loading_torch(model_file, slide_file):
    # In a fresh process: here torch was loaded before Qt, which hides the crash of the reverse.
    script = """
import sys, napari
from qtpy.QtCore import QTimer
from napari_ufcmil.cli import main
def use():
    viewer = napari.current_viewer()
    (panel,) = viewer.window.dock_widgets.values()
    if panel.card.verdict.text().startswith("Verdict") or panel.error.text():
        print(len(viewer.layers), "torch" in sys.modules, panel.error.text())
        timer.stop()
        viewer.close()
    elif viewer.layers and not panel.running:
        panel.run()
event_loop, timer = napari.run, QTimer()
timer.timeout.connect(use)
napari.run = lambda: (timer.start(100), event_loop())
main()
"""
    command = [sys.executable, "-c", script, "view", slide_file, "--model", model_file]
    environment = os.environ | {"NAPARI_CONFIG": ""}
    output = subprocess.check_output(command, env=environment, text=True, timeout=180)
    assert output.split() == ["9", "False"]


def test_the_map_list_and_legend_follow_the_layers(qtbot, viewer, panel, slide_file):
    panel.open(slide_file)
    run(qtbot, panel)
    assert shown(viewer) == ["new", "Entropy at 0.5 µm/px"]
    choose(panel.map_choice, "Conformal")
    assert shown(viewer) == ["new", "Conformal sets"]
    viewer.layers["Conformal sets"].visible = False
    assert (panel.map_choice.currentText(), panel.legend.isVisible()) == ("No map", False)
    viewer.open(
        write_tiff(slide_file.with_name("other.tiff"), slide_pixels()), plugin="napari-ufcmil"
    )
    assert (shown(viewer), panel.card.isVisible()) == (["other"], False)
    choose(panel.form.slide, "new")
    assert (shown(viewer), panel.card.isVisible()) == (["new"], True)
    viewer.layers["Lesion probability"].visible = True
    viewer.layers["other"].visible = True
    assert (shown(viewer), panel.card.isVisible()) == (["other"], False)
    viewer.layers["Lesion probability"].visible = True
    assert (shown(viewer), panel.card.isVisible()) == (["new", "Lesion probability"], True)
    viewer.layers.select_all()
    viewer.layers.remove_selected()
    assert (len(viewer.layers), panel.form.slide.count()) == (0, 0)


def test_an_unknown_scale_is_asked_for(qtbot, viewer, panel, tmp_path):
    panel.open(write_tiff(tmp_path / "bare.tiff", slide_pixels("tumour"), None))
    run(qtbot, panel)
    assert "bare.tiff: the scale is unknown" in panel.error.text()
    qtbot.keyClicks(panel.form.scale, "0,5")
    run(qtbot, panel)
    assert not panel.error.isVisible()
    assert [str(layer.units[0]) for layer in viewer.layers] == ["micrometer"] * 9


def test_errors_are_shown_in_the_panel_as_plain_text(qtbot, panel, model_file, tmp_path):
    def message_after_running():
        run(qtbot, panel)
        assert panel.error.isVisible()
        return panel.error.text()

    assert "Open a slide first" in message_after_running()
    panel.open(tmp_path / "absent.svs")
    assert "absent.svs: there is no such file" in panel.error.text()
    panel.open(write_tiff(tmp_path / "glass.tiff", np.full((256, 256, 3), GLASS, np.uint8)))
    assert "glass.tiff: no tissue" in message_after_running()
    (tmp_path / "cut.ufcmil").write_bytes(model_file.read_bytes()[:5000])
    panel.form.model.value = tmp_path / "cut.ufcmil"
    assert "cut.ufcmil: not a usable model file" in message_after_running()
    panel.form.model.line_edit.value = ""
    assert "Choose a model file" in message_after_running()
    assert panel.error.textFormat() == Qt.TextFormat.PlainText


def test_missing_encoder_weights_can_be_chosen_in_the_panel(qtbot, panel, slide_file, model_file):
    panel.open(slide_file)
    panel.form.encoder_weights.value = model_file
    assert not panel.form.encoder_weights.native.isVisible()
    run(qtbot, panel)
    assert "in the Weights field" in panel.error.text()
    qtbot.waitUntil(panel.form.encoder_weights.native.isVisible)


def test_a_folder_lists_its_slides(viewer, panel, cohort):
    panel.open(cohort / "slides")
    assert (panel.form.slide.count(), shown(viewer)) == (32, ["000"])
    choose(panel.form.slide, "007")
    assert ([layer.name for layer in viewer.layers], panel.form.slide.currentIndex()) == (
        ["007"],
        7,
    )


def test_a_result_folder_opens_with_its_verdict(
    qtbot, viewer, panel, slide_file, model_file, tmp_path
):
    assert ufcmil("predict", slide_file, "--model", model_file, "--out", tmp_path) == 0
    viewer.open(tmp_path / "new", plugin="napari-ufcmil")
    (row,) = read_csv(tmp_path / "predictions.csv")
    assert (len(viewer.layers), panel.card.verdict.text()) == (9, f"Verdict: {row['verdict']}")
    copy.deepcopy(viewer.layers[0].as_layer_data_tuple())  # what "Duplicate layer" does
    viewer.layers.remove("new")
    qtbot.waitUntil(lambda: not viewer.layers)


def test_a_flat_slides_overview_fills_in_behind_it(qtbot, viewer, tmp_path):
    path = write_huge_tiff(tmp_path / "flat.tiff", (17000, 4096), 0.5, {(8, 60)})
    viewer.open(path, plugin="napari-ufcmil")

    def tissue_is_on_screen():
        return bool(
            (np.abs(viewer.screenshot(flash=False)[..., :3] - np.array(PINK)).sum(-1) < 20).any()
        )

    qtbot.waitUntil(tissue_is_on_screen, timeout=PATIENCE_MS)


def test_sample_data(viewer):
    (layer,) = viewer.open_sample("napari-ufcmil", "generated-slide")
    assert (layer.data[0].shape, len(layer.data), layer.scale[0]) == ((1536, 2048, 3), 3, 0.5)
