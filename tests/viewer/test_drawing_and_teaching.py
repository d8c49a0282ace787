"""With no model chosen: a first look, drawing outlines, teaching with them, and a report."""

import json

import numpy as np
import pytest
from driving import (
    PATIENCE_MS,
    click,
    drag,
    drop,
    encircle,
    export,
    on_screen,
    open_panel,
    press,
    rows,
    settle,
    shown,
)
from napari.layers import Shapes
from qtpy.QtCore import QPoint
from qtpy.QtGui import QCloseEvent
from qtpy.QtWidgets import QMessageBox
from shapely import box
from support import CPU, LESION_BOX, review_of, slide_pixels, write_tiff

from napari_ufcmil.base.files import cache_dir
from napari_ufcmil.model.model import load_model
from napari_ufcmil.plugin.maps.tour import PAGE
from napari_ufcmil.reports.wording.maps import MapKind
from napari_ufcmil.reports.wording.verdicts import describe_places
from napari_ufcmil.results.regions import RegionKind

# At 1 µm/px, the lesion is somewhat more than one of the included model's patches.
NORMAL_BOX = (4, 4, 90, 250)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "slides").mkdir()
    for seed, name in enumerate("ab"):
        write_tiff(tmp_path / "slides" / f"{name}.tiff", slide_pixels("tumour", seed), 2 / 1.5)
    return tmp_path / "slides"


@pytest.fixture
def opened(qtbot, panel, folder):
    panel.controllers.opener.open(folder)
    settle(qtbot, panel)
    return panel


@pytest.fixture
def drawing(opened):
    """The panel with teaching turned off."""
    opened.controllers.teaching.set_on(False)
    return opened


def teach(qtbot, panel):
    for key, area in (("Q", LESION_BOX), ("W", NORMAL_BOX)):
        press(panel, key)
        encircle(panel, area)
    settle(qtbot, panel)


def taught_at(panel, x, y):
    (taught,) = panel.controllers.canvas.viewed.maps[MapKind.TAUGHT]
    return taught.grid[int(y / taught.level.size_base_px), int(x / taught.level.size_base_px)]


def saved(folder, name="a"):
    return review_of(folder / f"{name}.tiff").review.strokes


@pytest.mark.one_binding
def test_a_new_user_gets_a_first_look_and_can_decline_it(qtbot, viewer, folder):
    (cache_dir() / "recent.json").unlink()
    panel = open_panel(qtbot, viewer)
    panel.controllers.opener.open(folder)
    qtbot.waitUntil(lambda: panel.controllers.canvas.result is not None, timeout=PATIENCE_MS)
    settle(qtbot, panel)
    places = panel.controllers.canvas.result.evidence.places
    assert panel.ui.card.verdict.text() == describe_places(places)
    assert panel.ui.card.confidence.text().startswith("First look: unfamiliar tissue.")
    assert describe_places(places) in rows(panel)[0]
    assert not any(word in rows(panel)[0] for word in ("%", "tumour", "normal"))
    assert "promises nothing" in panel.ui.card.promise.text()
    assert (
        "ufcmil-train" in panel.ui.card.promise.text(),
        "ufcmil-train" in panel.ui.card.promise.toolTip(),
    ) == (False, True)
    assert "⚠ unfamiliar" in rows(panel)[0]
    assert MapKind.UNFAMILIAR in panel.controllers.canvas.viewed.maps
    assert not panel.ui.maps.kinds[MapKind.SETS].isVisible()
    press(panel, "N")
    assert panel.controllers.tour.current.unfamiliar
    assert sum(region.kind == RegionKind.PLACE for region in panel.controllers.tour.regions) == min(
        places, PAGE
    )

    panel.controllers.canvas.flight.stop()
    panel.controllers.canvas.viewport.fit()
    teach(qtbot, panel)  # on tissue that the first look does not know, the outlines decide alone
    assert taught_at(panel, 192, 128) > 0.6 > 0.4 > taught_at(panel, 320, 30)
    panel.ui.form.model.line_edit.value = ""
    assert panel.ui.form.first_look.isVisible()
    assert json.loads((cache_dir() / "recent.json").read_text())["model"] == ""


def test_a_freehand_outline_is_saved_where_it_was_drawn_at_any_zoom(qtbot, viewer, drawing, folder):
    click(drawing.ui.tools.outline_bar.tools["lesion"])
    encircle(drawing, LESION_BOX)
    drawing.controllers.canvas.viewport.move_to((40, 40), 12)
    press(drawing, "Shift+W")
    encircle(drawing, (30, 30, 50, 45))
    lesion, ignored = saved(folder)
    assert (lesion.kind, ignored.kind) == ("lesion", "ignore")
    assert lesion.shape.bounds == pytest.approx(LESION_BOX, abs=1.5)
    assert ignored.shape.bounds == pytest.approx((30, 30, 50, 45), abs=0.2)
    qtbot.wait(10)
    assert (type(viewer.layers[-1]), len(viewer.layers[-1].data)) == (Shapes, 2)
    press(drawing, "Escape")
    before = drawing.controllers.canvas.viewport.centre
    drag(drawing.ui.tools.overlay.parentWidget(), QPoint(300, 300), QPoint(360, 300))
    assert (len(saved(folder)), drawing.controllers.canvas.viewport.centre[0]) == (
        2,
        pytest.approx(before[0] - 5),
    )


def test_an_outline_can_be_edited_deleted_and_restored(qtbot, drawing, folder):
    canvas = drawing.ui.tools.overlay.parentWidget()
    press(drawing, "W")
    click(drawing.ui.tools.outline_bar.polygons)
    for corner in ((100, 100), (300, 100), (300, 300), (100, 300)):
        encircle(drawing, corner)
    press(drawing, "Return")
    (square,) = saved(folder)
    assert (square.kind, square.shape.area) == ("not lesion", pytest.approx(200**2, rel=0.02))

    press(drawing, "Shift+E")
    encircle(drawing, (200, 200))
    drag(canvas, on_screen(drawing, 300, 300), on_screen(drawing, 400, 300))
    (moved,) = saved(folder)
    assert (moved.kind, moved.shape.area) == ("not lesion", pytest.approx(250 * 200, rel=0.02))
    qtbot.wait(10)
    encircle(drawing, (200, 200))
    click(drawing.ui.tools.outline_bar.delete)
    states = [saved(folder)]
    for key in ("Ctrl+Z", "Ctrl+Z", "Ctrl+Z", "Ctrl+Shift+Z"):
        press(drawing, key)
        states.append(saved(folder))
    assert states == [(), (moved,), (square,), (), (square,)]


@pytest.mark.one_binding
def test_no_stroke_is_lost_to_a_change_of_slide_or_a_full_disk(
    qtbot, viewer, drawing, folder, home, monkeypatch
):
    obstacles = (folder / "ufcmil-reviews", home / "data")
    for obstacle in obstacles:
        obstacle.touch()
    press(drawing, "Q")
    click(drawing.ui.tools.outline_bar.polygons)
    for corner in ((100, 100), (300, 100), (300, 300)):
        encircle(drawing, corner)
    press(drawing, "J")  # in the middle of the polygon
    assert shown(viewer) == ["b"]
    assert "Your review of a.tiff is not saved" in drawing.ui.notices.error.text()

    monkeypatch.setattr(QMessageBox, "warning", lambda *_: QMessageBox.StandardButton.Cancel)
    closing = QCloseEvent()
    closing.spontaneous = lambda: True
    drawing._window.closing.emit(closing)
    assert not closing.isAccepted()
    obstacles[0].unlink()
    press(drawing, "K")
    qtbot.waitUntil(
        lambda: bool(saved(folder)) and not drawing.ui.notices.error.text(), timeout=PATIENCE_MS
    )
    assert saved(folder)[0].shape.area == pytest.approx(200**2 / 2, rel=0.02)
    assert (
        saved(folder, "b"),
        drawing.ui.notices.error.text(),
        drawing.ui.review.error.text(),
    ) == ((), "", "")


@pytest.mark.one_binding
def test_two_outlines_give_a_taught_map_and_a_third_corrects_it(qtbot, viewer, opened):
    press(opened, "Q")
    encircle(opened, LESION_BOX)
    settle(qtbot, opened)
    assert opened.ui.teach.status.text().startswith("Outline some tissue that is not lesion")
    press(opened, "W")
    encircle(opened, NORMAL_BOX)
    settle(qtbot, opened)
    assert (MapKind.TAUGHT in shown(viewer), opened.ui.card.verdict.text()) == (
        True,
        "1 place to check",
    )
    assert opened.ui.card.confidence.text() == "Taught: no verdict."
    press(opened, "N")  # the count and the tour agree, though that place is outlined
    assert opened.ui.regions.details.text().startswith("Place 1 of 1 · ")
    opened.controllers.canvas.flight.stop()
    opened.controllers.canvas.viewport.fit()
    assert taught_at(opened, 192, 128) > 0.6 > 0.4 > taught_at(opened, 320, 30)

    before = taught_at(opened, 320, 200)
    press(opened, "Q")
    encircle(opened, (290, 150, 350, 250))  # the map's new layer has not taken the pen away
    settle(qtbot, opened)
    assert taught_at(opened, 320, 200) > before + 0.2


@pytest.mark.one_binding
def test_teaching_reaches_the_next_slide_and_is_saved_as_a_model(qtbot, opened, answer, tmp_path):
    teach(qtbot, opened)
    assert "is unknown" in opened.ui.teach.figures.text()
    press(opened, "J")
    settle(qtbot, opened)
    assert taught_at(opened, 192, 128) > 0.6 > 0.4 > taught_at(opened, 40, 128)
    teach(qtbot, opened)
    assert opened.ui.teach.figures.text().startswith("Tested on 2 outlined slides")

    answer(tmp_path / "mine")
    for said in (opened.ui.notices.message, opened.ui.notices.error):
        click(opened.ui.teach.save)
        settle(qtbot, opened)
        assert "mine.ufcmil" in said.text()
    assert "is there already" in opened.ui.notices.error.text()
    card = load_model(tmp_path / "mine.ufcmil", CPU).card
    assert (card.calibration, len(card.fitted_on), card.taught[0].held_out.auc) == (None, 2, 1)
    live = opened.controllers.canvas.viewed.taught.patch_scores(-1)
    opened.ui.form.model.value = tmp_path / "mine.ufcmil"
    settle(qtbot, opened)
    np.testing.assert_allclose(
        opened.controllers.canvas.model_result.patch_scores(-1), live, atol=1e-4
    )


@pytest.mark.one_binding
def test_diagnosing_measuring_and_reporting_need_no_model(qtbot, drawing, answer, tmp_path, folder):
    press(drawing, "Q")
    encircle(drawing, LESION_BOX)
    press(drawing, "Shift+R")
    drag(drawing.ui.tools.overlay, on_screen(drawing, 100, 100), on_screen(drawing, 400, 100))
    click(drawing.ui.review.verdicts["lesion"])
    menu = drawing.ui.exports
    report = export(qtbot, menu, menu.report, answer, tmp_path / "a.html").read_text("utf-8")
    assert all(text in report for text in ("<b>lesion</b>", "Measured: 40", "No model"))

    exported = export(qtbot, menu, menu.regions, answer, tmp_path / "a.geojson")
    press(drawing, "J")
    drop(drawing.window(), exported)
    assert saved(folder, "b") == saved(folder)
    assert saved(folder)[0].shape.intersection(box(*LESION_BOX)).area > 0.95 * 128**2
