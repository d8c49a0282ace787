"""With no model chosen: a first look, drawing outlines, teaching with them, and a report."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from driving import (
    LEFT,
    PATIENCE_MS,
    PLAIN,
    choose,
    click,
    diagnosis_card,
    drag,
    drop,
    encircle,
    errors,
    export,
    messages,
    on_screen,
    open_panel,
    press,
    rows,
    run,
    settle,
    shown,
)
from qtpy.QtCore import QPoint
from qtpy.QtGui import QCloseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QMessageBox
from reading import close, open_folder, painted, set_reader
from shapely import box
from support import LESION_BOX, review_of, slide_pixels, write_tiff

from napari_ufcmil.base.files import cache_dir
from napari_ufcmil.model.included import model_path
from napari_ufcmil.model.model import load_model
from napari_ufcmil.plugin.common import recent
from napari_ufcmil.reports.wording.maps import Band, MapKind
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
    return open_folder(qtbot, panel, folder)


@pytest.fixture
def drawing(opened):
    """The panel with teaching turned off."""
    run(opened, "learn")
    return opened


def teach(qtbot, panel):
    for key, area in (("Q", LESION_BOX), ("W", NORMAL_BOX)):
        press(panel, key)
        encircle(panel, area)
    settle(qtbot, panel)


def taught_at(panel, x, y):
    (taught,) = panel.controllers.canvas.maps.by_kind[MapKind.TAUGHT]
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
    assert panel.ui.places.title.text() == describe_places(places)
    assert panel.ui.card.opener.headline.text() == "No verdict"
    click(panel.ui.card.opener)
    assert panel.ui.card.verdict.text().startswith("First look: unfamiliar tissue.")
    assert describe_places(places) in rows(panel)[0]
    assert not any(word in rows(panel)[0] for word in ("%", "tumour", "normal"))
    assert "promises nothing" in panel.ui.card.promise.text()
    assert (
        "ufcmil-train" in panel.ui.card.promise.text(),
        "ufcmil-train" in panel.ui.card.promise.toolTip(),
    ) == (False, True)
    assert "⚠ unfamiliar" in rows(panel)[0]
    assert MapKind.UNFAMILIAR in panel.controllers.canvas.maps.by_kind
    assert MapKind.SETS not in panel.controllers.canvas.maps.by_kind
    click(panel.ui.card.opener)
    tour = panel.controllers.tour
    assert [each.region.kind for each in tour.places] == [RegionKind.PLACE] * places
    run(panel, "route_lower_scores")
    settle(qtbot, panel)
    press(panel, "N")
    assert "unfamiliar" in panel.ui.places.details.text()

    press(panel, "0")
    teach(qtbot, panel)  # the first look is sure that all of this tissue is clean
    assert taught_at(panel, 192, 128) > 0.6 > 0.4 > taught_at(panel, 320, 30)
    worklist = panel.controllers.worklist
    on_stain = partial(replace, stain="CK7", strokes=worklist.review.strokes)
    assert panel.controllers.editor.edit(on_stain, worklist.disclosure.neighbour(1))
    settle(qtbot, panel)
    run(panel, "learned")
    assert panel.ui.teach.status.text().startswith("Taught on 1 slide.")
    run(panel, "model")
    panel.ui.form.model.line_edit.value = ""
    assert panel.ui.form.first_look.isVisible()
    assert json.loads((cache_dir() / "recent.json").read_text("utf-8"))["model"] == ""


def test_a_freehand_outline_is_saved_where_it_was_drawn_at_any_zoom(qtbot, drawing, folder):
    click(drawing.ui.tools.bar.draw)
    encircle(drawing, LESION_BOX)
    drawing.controllers.canvas.viewport.move_to((40, 40), 12)
    press(drawing, "Shift+W")
    encircle(drawing, (30, 30, 50, 45))
    lesion, ignored = saved(folder)
    assert (lesion.kind, ignored.kind) == ("lesion", "ignore")
    assert lesion.shape.bounds == pytest.approx(LESION_BOX, abs=1.5)
    assert ignored.shape.bounds == pytest.approx((30, 30, 50, 45), abs=0.2)
    on_line, inside = on_screen(drawing, 40, 30), on_screen(drawing, 40, 38)
    opacity = painted(drawing.ui.tools.overlay)[..., 3]
    assert [opacity[each.y(), each.x()] for each in (on_line, inside)] == [255, 0]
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
    click(drawing.ui.tools.bar.polygons)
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
    click(drawing.ui.tools.bar.delete)
    states = [saved(folder)]
    for key in ("Ctrl+Z", "Ctrl+Z", "Ctrl+Z", "Ctrl+Shift+Z"):
        press(drawing, key)
        states.append(saved(folder))
    assert states == [(), (moved,), (square,), (), (square,)]


@pytest.mark.parametrize("by_double_click", [True, False])
def test_a_polygon_ends_with_a_double_click_or_at_its_first_corner(
    drawing, folder, by_double_click
):
    press(drawing, "Q")
    click(drawing.ui.tools.bar.polygons)
    for corner in ((100, 100), (300, 100), (300, 300)):
        encircle(drawing, corner)
    assert saved(folder) == ()
    if by_double_click:
        canvas = drawing.ui.tools.overlay.parentWidget()
        QTest.mouseDClick(canvas, LEFT, PLAIN, on_screen(drawing, 300, 300))
    else:
        encircle(drawing, (100, 100))
    assert [each.shape.area for each in saved(folder)] == [pytest.approx(200**2 / 2, rel=0.02)]


@pytest.mark.one_binding
def test_no_stroke_is_lost_to_a_change_of_slide_or_a_full_disk(
    qtbot, viewer, drawing, folder, home, monkeypatch
):
    obstacles = (folder / "ufcmil-reviews", home / "data")
    for obstacle in obstacles:
        obstacle.touch()
    press(drawing, "Q")
    click(drawing.ui.tools.bar.polygons)
    for corner in ((100, 100), (300, 100), (300, 300)):
        encircle(drawing, corner)
    press(drawing, "J")  # in the middle of the polygon
    assert shown(viewer) == ["b"]
    assert "Your review of a.tiff is not saved" in errors(drawing)

    monkeypatch.setattr(QMessageBox, "warning", lambda *_: QMessageBox.StandardButton.Cancel)
    closing = QCloseEvent()
    closing.spontaneous = lambda: True
    drawing._window.closing.emit(closing)
    assert not closing.isAccepted()
    obstacles[0].unlink()
    press(drawing, "K")
    qtbot.waitUntil(lambda: bool(saved(folder)) and not errors(drawing), timeout=PATIENCE_MS)
    assert saved(folder)[0].shape.area == pytest.approx(200**2 / 2, rel=0.02)
    assert saved(folder, "b") == ()


@pytest.mark.one_binding
def test_two_outlines_give_a_taught_map_and_a_third_corrects_it(qtbot, viewer, opened):
    press(opened, "Q")
    encircle(opened, LESION_BOX)
    settle(qtbot, opened)
    assert messages(opened).startswith("Outline some tissue that is not lesion")
    press(opened, "W")
    encircle(opened, NORMAL_BOX)
    settle(qtbot, opened)
    canvas = opened.controllers.canvas
    press(opened, "2")  # from 10x on, it is outlines only
    assert shown(viewer)[-1].startswith(MapKind.COMBINED)
    assert canvas.viewed.shown_map.band_at(192, 128) == Band.LESION
    assert opened.ui.card.opener.headline.text() == "No verdict"
    assert opened.ui.card.verdict.text() == "Taught: no verdict."
    press(opened, "N")  # the count and the tour agree that what is outlined needs no check
    assert opened.ui.places.title.text() == describe_places(0)
    assert opened.controllers.tour.current is None
    press(opened, "0")
    click(opened.ui.tools.legend)
    choose(opened.ui.tools.maps.others, "Taught")
    click(opened.ui.tools.legend)
    assert MapKind.TAUGHT in shown(viewer)
    assert taught_at(opened, 192, 128) > 0.6 > 0.4 > taught_at(opened, 320, 30)

    before = taught_at(opened, 320, 200)
    press(opened, "Q")
    encircle(opened, (290, 150, 350, 250))  # the map's new layer has not taken the pen away
    settle(qtbot, opened)
    assert taught_at(opened, 320, 200) > before + 0.2


@pytest.mark.one_binding
def test_teaching_reaches_the_next_slide_and_is_saved_as_a_model(qtbot, opened, answer, tmp_path):
    teach(qtbot, opened)
    run(opened, "learned")
    dialog = opened.ui.teach
    assert "is unknown" in dialog.figures.text()
    close(qtbot, opened, dialog.cancel)
    press(opened, "J")
    settle(qtbot, opened)
    assert taught_at(opened, 192, 128) > 0.6 > 0.4 > taught_at(opened, 40, 128)
    assert opened.ui.places.title.text() == "1 place to check"
    press(opened, "N")
    assert opened.ui.places.title.text() == "Place 1 of 1"
    press(opened, "0")
    teach(qtbot, opened)
    run(opened, "learned")
    assert dialog.figures.text().startswith("Tested on 2 outlined slides")

    answer(tmp_path / "mine")
    for said in (messages, errors):
        click(dialog.save)
        settle(qtbot, opened)
        assert "mine.ufcmil" in said(opened)
    assert "is there already" in errors(opened)
    card = load_model(tmp_path / "mine.ufcmil").card
    assert (card.calibration, len(card.fitted_on), card.taught[0].held_out.auc) == (None, 2, 1)
    live = opened.controllers.canvas.taught.patch_scores(-1)
    opened.ui.form.model.value = tmp_path / "mine.ufcmil"
    settle(qtbot, opened)
    np.testing.assert_allclose(
        opened.controllers.canvas.model_result.patch_scores(-1), live, atol=1e-4
    )


@pytest.mark.one_binding
def test_teaching_shows_nothing_in_a_blind_read(qtbot, opened):
    def taught_signs():
        canvas, ui = opened.controllers.canvas, opened.ui
        signs = (canvas.maps, ui.tools.legend.isVisible(), ui.places.strip.count())
        return {bool(each) for each in (*signs, ui.places.title.text(), messages(opened))}

    teach(qtbot, opened)
    press(opened, "J")
    settle(qtbot, opened)
    assert (taught_signs(), messages(opened)) == ({True}, "Your marks have found place 1.")
    set_reader(qtbot, opened, blind=True)
    assert taught_signs() == {False}
    teach(qtbot, opened)
    assert taught_signs() == {False}
    run(opened, "learned")
    assert (opened.ui.teach.figures.text(), opened.ui.teach.save.isEnabled()) == ("", False)


@pytest.mark.one_binding
def test_diagnosing_measuring_and_reporting_need_no_model(qtbot, drawing, answer, tmp_path, folder):
    press(drawing, "Q")
    encircle(drawing, LESION_BOX)
    press(drawing, "Shift+R")
    drag(
        drawing.ui.tools.overlay.parentWidget(),
        on_screen(drawing, 100, 100),
        on_screen(drawing, 400, 100),
    )
    click(diagnosis_card(drawing).verdicts["lesion"])
    menu = drawing.ui.exports
    report = export(qtbot, menu, menu.report, answer, tmp_path / "a.html").read_text("utf-8")
    for text in ("<b>Positive for lesion</b>", "Measured: 40", "No model"):
        assert text in report

    exported = export(qtbot, menu, menu.regions, answer, tmp_path / "a.geojson")
    press(drawing, "J")
    drop(drawing.window(), exported)
    assert saved(folder, "b") == saved(folder)
    assert saved(folder)[0].shape.intersection(box(*LESION_BOX)).area > 0.95 * 128**2


def test_the_included_model_is_remembered_by_name_and_the_demos_is_not(
    qtbot, viewer, model_file, tmp_path
):
    analysis = open_panel(qtbot, viewer).controllers.analysis
    analysis.set_model(model_path(Path("lymph-node")))
    assert json.loads((cache_dir() / "recent.json").read_text("utf-8"))["model"] == "lymph-node"
    trained = load_model(model_file)
    for generated, remembered in ((True, Path("lymph-node")), (False, tmp_path / "False.ufcmil")):
        path = tmp_path / f"{generated}.ufcmil"
        replace(trained, card=replace(trained.card, generated_tissue=generated)).save(path)
        analysis.set_model(path)
        assert recent.recall_model() == remembered
