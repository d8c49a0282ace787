"""What is on screen, and how the panel lives in napari."""

import copy
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from driving import (
    PATIENCE_MS,
    choose,
    click,
    diagnosis_card,
    drop,
    errors,
    leave_dialog,
    messages,
    on_screen,
    open_panel,
    opened_card,
    press,
    rows,
    run,
    settle,
    shown,
    warnings,
)
from napari.qt import QtViewer
from napari.utils.shortcuts import default_shortcuts
from qtpy.QtCore import QEvent, QPoint, Qt
from qtpy.QtGui import QImage, QKeySequence
from qtpy.QtWidgets import QApplication, QDockWidget, QLabel, QMenu
from support import (
    GLASS,
    PINK,
    hand_made_result,
    read_csv,
    slide_pixels,
    ufcmil,
    write_dicom,
    write_huge_tiff,
    write_tiff,
)

from napari_ufcmil.base.files import file_sha256
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.networks.baselines.settings import BaselineSettings
from napari_ufcmil.plugin.common.cards import Floating
from napari_ufcmil.plugin.common.keys import KEYS
from napari_ufcmil.plugin.display import why_no_window
from napari_ufcmil.reports.wording.maps import MapKind
from napari_ufcmil.reports.wording.warnings import GENERATED_TISSUE
from napari_ufcmil.results import ruling
from napari_ufcmil.results.result import SlideRecord
from napari_ufcmil.results.storage import load_result, write_result
from napari_ufcmil.results.warnings import WarningKind


def grab(qtbot, panel):
    """The canvas with all that is drawn over it."""
    qtbot.wait(100)
    canvas = panel.ui.tools.overlay.parentWidget()
    image = canvas.grab().toImage().convertToFormat(QImage.Format.Format_RGBA8888)
    pixels = np.frombuffer(image.constBits().asstring(image.sizeInBytes()), np.uint8)
    return pixels.reshape(image.height(), image.width(), 4)[..., :3].astype(int)


@pytest.fixture
def square(qtbot, panel, tmp_path):
    """A white slide with one square of tissue, and a result that covers just that."""
    pixels = np.full((4096, 4096, 3), 255, np.uint8)
    pixels[3072:3584, 2560:3072] = PINK
    path = write_tiff(tmp_path / "a.tiff", pixels, 0.25, reductions=(4, 16))
    lesion = np.full((32, 32), np.nan)
    lesion[24:28, 20:24] = 0.9
    record = SlideRecord(str(path), file_sha256(path), (4096, 4096), 0.25)
    result = hand_made_result(lesion, 0.9, record, Tiling(patch_px=64))
    write_result(tmp_path / "a", result.with_warning(WarningKind.DEMO_MODEL))
    panel.controllers.opener.open(tmp_path / "a")
    settle(qtbot, panel)
    return panel.controllers.canvas.viewport


def test_on_screen_the_maps_cover_the_tissue_and_nothing_else(qtbot, viewer, panel, square):
    viewer.canvas.overlays.scale_bar.visible = False
    canvas = panel.controllers.canvas

    def screenshot(**choice):
        canvas.choose_map(**choice)
        qtbot.wait(30)
        return viewer.screenshot(flash=False)[..., :3].astype(int)

    def bounds(mask):
        return np.array([np.argwhere(mask).min(0), np.argwhere(mask).max(0)])

    plain = [levels for kind, levels in canvas.maps.by_kind.items() if kind != MapKind.COMBINED]
    assert sum(map(len, plain)) >= 7
    for zoom, wash in ((0.1, 1), (0.75, 0.25)):
        square.move_to((2900, 3300), zoom)
        bare = screenshot(hidden=True)
        tissue = bounds(bare[..., 0] - bare[..., 1] > (PINK[0] - PINK[1]) / 2)
        corners = (on_screen(panel, 2560, 3072), on_screen(panel, 3072, 3584))
        assert np.abs(tissue - [(at.y(), at.x()) for at in corners]).max() <= 2
        for pinned, patch_map in (each for levels in plain for each in enumerate(levels)):
            picture = screenshot(kind=patch_map.kind, pinned=pinned, hidden=False)
            assert np.abs(bounds(np.abs(picture - bare).sum(-1) > 5) - tissue).max() <= 1
            *ink, alpha = patch_map.rgba()[tuple(patch_map.level.cells[0])]
            alpha *= wash
            expected = 255 * alpha * np.array(ink) + (1 - alpha) * np.array(PINK)
            assert picture[tuple(tissue.sum(0) // 2)] == pytest.approx(expected, abs=5)


def test_a_large_place_opens_whole_with_its_ruler_and_a_key_looks_closer(qtbot, panel, tmp_path):
    path = write_tiff(tmp_path / "a.tiff", np.full((2048, 2048, 3), PINK, np.uint8))
    lesion = np.full((64, 64), 0.1)
    lesion[2:62, 2:62], lesion[4:60, 4:60] = 0.8, 0.1  # a ring, with another place in its middle
    lesion[2, 30], lesion[32, 32] = 0.9, 0.95
    record = SlideRecord(str(path), file_sha256(path), (2048, 2048), 0.5)
    write_result(tmp_path / "a", hand_made_result(lesion, 0.9, record))
    panel.controllers.opener.open(tmp_path / "a")
    settle(qtbot, panel)
    tour, viewport = panel.controllers.tour, panel.controllers.canvas.viewport
    viewport.move_to(zoom=1)

    def after(key):
        press(panel, key)
        settle(qtbot, panel)
        qtbot.wait(200)  # the tour follows a camera that is at rest
        ends = (on_screen(panel, *each) for each in np.reshape(tour.proposed.ruler, (2, 2)))
        return tour.current.number, all(map(panel.ui.tools.overlay.rect().contains, ends))

    assert (after("N"), messages(panel)) == ((1, True), "The view holds all of place 1.")
    assert after("Z") == (1, False)
    assert (*viewport.centre, viewport.zoom) == pytest.approx((976, 80, 1))
    assert after("Z") == (1, True)
    assert (after("N"), messages(panel)) == ((2, True), "")


def test_a_baseline_has_no_outlines_and_its_legend_names_none(qtbot, panel, square, tmp_path):
    legend = panel.ui.tools.legend
    press(panel, "U")
    assert "Doubt passed on" in legend.text()
    result = panel.controllers.canvas.result
    network = BaselineSettings(8, 3, 2, 0, architecture="mean")
    other = write_tiff(tmp_path / "b.tiff", np.full((4096, 4096, 3), 250, np.uint8), 0.25)
    slide = replace(result.slide, path=str(other), fingerprint=file_sha256(other))
    write_result(
        tmp_path / "b", replace(result, slide=slide, card=replace(result.card, network=network))
    )
    panel.controllers.opener.open(tmp_path / "b")
    settle(qtbot, panel)
    assert legend.isVisible()
    assert "Not assessed" in legend.text()
    assert "Doubt passed on" not in legend.text()


def test_hatching_and_outlines_show_in_every_pane_until_all_is_hidden(qtbot, panel, square):
    def look(pane=(0, 0)):
        """Whether glass is hatched, the tissue's edge is outlined, and the tissue is painted."""
        picture, shift = (
            grab(qtbot, panel),
            QPoint(*np.multiply(pane, square.pane_size).astype(int)),
        )

        def near(x, y, reach):
            at = on_screen(panel, x, y) + shift
            return picture[at.y() - reach : at.y() + reach, at.x() - reach : at.x() + reach]

        painted = np.abs(near(2816, 3460, 10) - PINK).max() > 5  # clear of the ruler
        return near(2400, 3328, 10).min() < 240, near(3072, 3328, 2).max(-1).min() < 60, painted

    press(panel, "U")
    square.move_to((2816, 3328), 0.5)
    assert look() == (True, True, True)
    press(panel, "G")
    qtbot.waitUntil(lambda: look((1, 1)) == (False, False, False))
    assert [look(pane) for pane in ((0, 0), (1, 0), (0, 1))] == [(True, True, True)] * 3
    press(panel, "H")
    assert look((1, 0)) == (False, False, False)
    press(panel, "G")
    press(panel, "H")
    assert look() == (False, False, False)


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_the_panel_fits_a_small_screen(qtbot, viewer, panel, square, theme):
    def is_whole(part):
        return part.visibleRegion().boundingRect().size() == part.size()

    viewer.theme = theme
    ui = panel.ui
    click(diagnosis_card(panel).unsure)
    qtbot.wait(100)
    assert (panel.window().width(), panel.window().height()) == (1366, 740)
    assert min(square.viewer.canvas.size) > 500
    assert not ui.slide_list.horizontalScrollBar().isVisible()
    assert "Demo model" in ui.card.opener.below.text()
    panel.controllers.messages.show("A long message. " * 200)
    qtbot.wait(50)
    (notice,) = panel.notices.panels.values()
    bar = (ui.card.opener.headline, ui.places.next, ui.diagnosis.opener)
    for part in (*bar, ui.review.unsure, ui.review.note, ui.case.sign, notice):
        assert is_whole(part)
    assert opened_card(ui.card).warnings.text() == GENERATED_TISSUE
    qtbot.wait(50)
    for part in (ui.card.verdict, ui.card.warnings, ui.card.promise, ui.card.alpha):
        assert is_whole(part)
    assert panel.window().height() == 740


def test_napari_has_its_keys_while_a_layer_of_the_users_is_selected(qtbot, viewer, panel, square):
    def keys_of(actions):
        return {key.toString() for action in actions for key in action.shortcuts()}

    ours, canvas = panel.menus.actions.values(), panel.controllers.canvas
    every = [QKeySequence(key).toString() for keys in KEYS.values() for key in keys]
    assert sorted(keys_of(ours)) == sorted(every)
    in_menus = {each for menu in panel.window().findChildren(QMenu) for each in menu.actions()}
    of_menus = keys_of(in_menus - {*ours})
    of_layers = {
        QKeySequence(str(k)).toString() for keys in default_shortcuts.values() for k in keys
    }
    assert {"V", "Shift+L", "Ctrl+O"} <= of_menus | of_layers
    assert not of_menus & keys_of(ours)

    points = viewer.add_points(ndim=2)
    assert not of_layers & keys_of(ours)
    panel.ui.tools.overlay.parentWidget().setFocus()
    press(panel, "P")
    assert (points.mode, canvas.choice.kind) == ("add", MapKind.COMBINED)
    press(panel, "U")  # napari has no use for it
    assert canvas.choice.kind == MapKind.UNCERTAINTY
    points.mode = "pan_zoom"
    viewer.layers.selection.active = viewer.layers[0]
    assert keys_of(ours) == {*every}
    press(panel, "P")
    assert (points.mode, canvas.choice.kind) == ("pan_zoom", MapKind.PROBABILITY)


def test_the_sheet_lists_every_key(panel):
    press(panel, "F1")
    sheet = QApplication.activeModalWidget()
    listed = {key for label in sheet.findChildren(QLabel) for key in label.text().split(", ")}
    click(sheet.cancel)
    assert {"Arrows", "Shift+arrows", "Ctrl+1"} <= listed
    grouped = ("pan_", "nudge_", "diagnosis_", "keys")
    assert {keys[0] for name, keys in KEYS.items() if not name.startswith(grouped)} <= listed


def test_a_result_folder_opens_with_its_maps_with_or_without_the_panel(
    qtbot, viewer, slide_file, model_file, tmp_path
):
    assert ufcmil("predict", slide_file, "--model", model_file, "--out", tmp_path) == 0
    slide, *maps = viewer.open(tmp_path / "new", plugin="napari-ufcmil")
    assert (slide.multiscale, len(maps), viewer.canvas.overlays.scale_bar.visible) == (
        True,
        9,
        True,
    )
    copy.deepcopy(slide.as_layer_data_tuple())  # what "Duplicate layer" does
    panel = open_panel(qtbot, viewer)
    (row,) = read_csv(tmp_path / "predictions.csv")
    assert row["verdict"] in panel.ui.card.opener.headline.text().lower()
    press(panel, "U")
    settle(qtbot, panel)
    assert (viewer.layers[0], len(viewer.layers)) == (slide, 2)
    choose(opened_card(panel.ui.card).alpha, "30 in")
    settle(qtbot, panel)
    assert load_result(tmp_path / "new").calibration.alpha == 0.3

    other = write_tiff(tmp_path / "other.tiff", slide_pixels())
    viewer.open(other, plugin="napari-ufcmil")
    qtbot.waitUntil(lambda: shown(viewer) == ["other"])
    assert (panel.controllers.canvas.result, panel.ui.tools.legend.isVisible()) == (None, False)
    drop(panel.window().findChild(QtViewer), tmp_path / "new")
    settle(qtbot, panel)
    assert (shown(viewer)[0], len(viewer.layers), len(rows(panel))) == ("new", 2, 2)
    viewer.layers.remove("new")
    qtbot.waitUntil(lambda: not viewer.layers)
    assert not panel.ui.card.opener.isVisible()


def test_closing_the_panel_gives_napari_its_window_back(qtbot, viewer, panel, square):
    def docks():
        return {d.windowTitle() for d in window.findChildren(QDockWidget) if d.isVisible()}

    def menus():
        return [action.text() for action in window.menuBar().actions()]

    window, canvas = panel.window(), panel.ui.tools.overlay.parentWidget()
    (own,) = docks()
    assert "Analyse slide" in own
    assert ("&Read" in menus(), "&Plugins" in menus()) == (True, False)
    viewer.window.remove_dock_widget(panel)
    qtbot.wait(50)
    assert docks() == {"layer controls", "layer list"}
    assert ("&Read" in menus(), "&Plugins" in menus()) == (False, True)
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert canvas.findChildren(Floating) == []
    viewer.scene.camera.zoom *= 4
    assert len(shown(viewer)) == 2


@pytest.mark.one_binding
def test_errors_are_shown_in_the_panel_as_plain_text(qtbot, panel, model_file, tmp_path):
    def after_running():
        run(panel, "analyse")
        settle(qtbot, panel)
        assert all(notice.isVisible() for notice in panel.notices.panels.values())
        return errors(panel)

    assert "Open a slide first" in after_running()
    panel.controllers.opener.open(tmp_path / "absent.svs")
    assert "absent.svs: there is no such file" in errors(panel)
    panel.controllers.opener.open(
        write_tiff(tmp_path / "glass.tiff", np.full((256, 256, 3), GLASS, np.uint8))
    )
    assert "Choose a model file" in after_running()
    leave_dialog(qtbot, panel, panel.ui.form)
    run(panel, "scale")
    qtbot.keyClicks(panel.ui.scale.scale, "500\r")
    assert panel.ui.scale.error.isVisible()
    assert "not a plausible scale" in panel.ui.scale.error.text()
    leave_dialog(qtbot, panel, panel.ui.scale)
    (tmp_path / "cut.ufcmil").write_bytes(model_file.read_bytes()[:5000])
    drop(panel.window(), tmp_path / "cut.ufcmil")
    assert "cut.ufcmil: not a usable model file" in errors(panel)
    panel.ui.form.model.value = model_file
    settle(qtbot, panel)
    assert "glass.tiff: no tissue" in errors(panel)
    assert panel.notices.panels[errors(panel)].label.textFormat() == Qt.TextFormat.PlainText

    panel.controllers.opener.open(write_tiff(tmp_path / "a.tiff", slide_pixels()))
    panel.controllers.analysis.pause()
    settle(qtbot, panel)
    panel.ui.form.encoder_weights.value = model_file
    assert "Weights field" in after_running()
    qtbot.waitUntil(panel.ui.form.encoder_weights.native.isVisible)
    leave_dialog(qtbot, panel, panel.ui.form)
    press(panel, "J")
    assert panel.controllers.worklist.current.name == "glass"
    assert "Weights field" in errors(panel)  # it is why nothing runs


def test_the_panel_says_where_a_review_is_saved_and_when_it_cannot_be_read(
    qtbot, panel, slide_file, tmp_path
):
    (tmp_path / "ufcmil-reviews").touch()
    panel.controllers.opener.open(slide_file)
    click(diagnosis_card(panel).verdicts["normal"])
    qtbot.waitUntil(lambda: "saved only on this computer" in warnings(panel))
    (tmp_path / "ufcmil-reviews").unlink()
    qtbot.waitUntil(lambda: not warnings(panel), timeout=PATIENCE_MS)
    (saved,) = (tmp_path / "ufcmil-reviews").glob("*.by-*.jsonl")
    saved.with_name(saved.name.replace(saved.suffixes[-2], ".0123456789ab")).write_text("{\n")
    qtbot.waitUntil(lambda: "is left as it is" in errors(panel), timeout=PATIENCE_MS)
    assert panel.ui.review.verdicts["normal"].isChecked()


@pytest.mark.skipif(bool(why_no_window()), reason=str(why_no_window()))
def test_ufcmil_view_analyses_and_exits_without_loading_torch(model_file, slide_file):
    # In a fresh process: here torch was loaded before Qt, which hides the crash of the reverse.
    script = """
import sys, napari
from qtpy.QtCore import QTimer
from napari_ufcmil.cli import main
def use():
    from napari_ufcmil.plugin.notices import Severity
    viewer = napari.current_viewer()
    (panel,) = viewer.window.dock_widgets.values()
    shown = (each.notice for each in panel.notices.panels.values())
    error = "".join(each.text for each in shown if each.severity == Severity.ERROR)
    if error or (panel.ui.card.promise.text() and panel.controllers.canvas.maps):
        panel.controllers.camera.zoom_to(2)
        print(len(viewer.layers), "torch" in sys.modules, error)
        timer.stop()
        viewer.close()
event_loop, timer = napari.run, QTimer()
timer.timeout.connect(use)
napari.run = lambda: (timer.start(100), event_loop())
main()
"""
    command = [sys.executable, "-c", script, "view", slide_file, "--model", model_file]
    environment = os.environ | {"NAPARI_CONFIG": ""}
    output = subprocess.check_output(command, env=environment, text=True, timeout=180)
    assert output.split() == ["2", "False"]
    assert load_result(*slide_file.parent.glob("ufcmil-results/new.tiff/*")).complete


def test_a_flat_slides_overview_fills_in_behind_it(qtbot, viewer, tmp_path):
    path = write_huge_tiff(tmp_path / "flat.tiff", (17000, 4096), 0.5, {(8, 60)})
    viewer.open(path, plugin="napari-ufcmil")

    def tissue_is_on_screen():
        return bool(
            (np.abs(viewer.screenshot(flash=False)[..., :3] - np.array(PINK)).sum(-1) < 20).any()
        )

    qtbot.waitUntil(tissue_is_on_screen, timeout=PATIENCE_MS)
    assert [level.shape[1] for level in viewer.layers[0].data] == [17000, 4250, 1063]


def test_sample_data(viewer):
    (layer,) = viewer.open_sample("napari-ufcmil", "generated-slide")
    assert (layer.data[0].shape, len(layer.data), layer.scale[0]) == ((1536, 2048, 3), 3, 0.5)


@pytest.mark.one_binding
def test_the_viewer_gives_the_scores_of_the_command(panel, qtbot, model_file, tmp_path):
    path = write_dicom(tmp_path / "case" / "1.dcm", slide_pixels("tumour", 100))
    panel.ui.form.model.value = model_file
    drop(panel.window(), path)
    settle(qtbot, panel)
    elsewhere = ["--out", tmp_path / "out", "--store", tmp_path / "store"]
    assert ufcmil("predict", path.parent, "--model", model_file, *elsewhere) == 0
    shown, written = panel.controllers.canvas.result, load_result(tmp_path / "out" / "case")
    assert (panel.controllers.worklist.current.name, ruling.verdict(shown)) == (
        "case",
        ruling.verdict(written),
    )
    np.testing.assert_allclose(shown.patch_logits[-1], written.patch_logits[-1], atol=1e-4)


def test_the_installed_qt_keeps_its_arguments():
    """A binding that loses them crashes at random, whenever Qt names a new window."""
    code = (
        "from qtpy.QtWidgets import QApplication;"
        "app = QApplication(['name', '-platform', 'offscreen']); print(app.arguments())"
    )
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert found.stdout.strip() == "['name']"
