"""Reading a slide in the window: its frame, the places, the trail and the view."""

import os
import shutil
import threading
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from driving import (
    PATIENCE_MS,
    click,
    diagnosis_card,
    drag,
    errors,
    messages,
    move,
    on_screen,
    press,
    rows,
    run,
    settle,
    take_offer,
    warnings,
)
from napari.settings import get_settings
from qtpy.QtCore import QPoint, QPointF
from qtpy.QtGui import QImage
from qtpy.QtWidgets import (
    QAbstractButton,
    QDialog,
    QDockWidget,
    QLabel,
)
from reading import controls, painted
from support import GLASS, hand_made_result, write_tiff

from napari_ufcmil.base.files import file_sha256
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.plugin.canvas.lazy_level import LazyLevel
from napari_ufcmil.plugin.canvas.slide_maps import SlideMaps
from napari_ufcmil.plugin.common.keys import KEYS
from napari_ufcmil.plugin.key_sheet import SHEET
from napari_ufcmil.reports.wording.maps import Band, MapKind
from napari_ufcmil.results.result import SlideRecord
from napari_ufcmil.results.storage import write_result
from napari_ufcmil.reviews.marks.strokes import Stroke, StrokeKind
from ufcmil_train.process.messages import CorrectedResult

NODE, MPP, PATCH = (125, 85, 150), 2, 64
# The centres of the three places, from the heaviest on, and of some doubt
FIRST, SECOND, THIRD, DOUBT = (480, 480), (1312, 352), (1696, 1184), (864, 1120)


def write_case(folder, name, shade=0):
    """A slide of 4 x 3 mm that is one node, and a result without thresholds."""
    pixels = np.full((1536, 2048, 3), GLASS, np.uint8)
    pixels[128:1408, 128:1920] = np.add(NODE, shade)
    path = write_tiff(folder / f"{name}.tiff", pixels, MPP, reductions=(4,))
    lesion = np.full((24, 32), np.nan)
    lesion[2:22, 2:30] = 0.01
    lesion[6:9, 6:9], lesion[5, 20], lesion[18, 26], lesion[16:19, 12:15] = 0.99, 0.98, 0.97, 0.45
    record = SlideRecord(str(path), file_sha256(path), (2048, 1536), MPP)
    made = hand_made_result(lesion, 0.9, record, Tiling((4, 2, 1), 128))
    clean = [np.log(np.tile([0.99, 0.01], (len(each), 1))) for each in made.patch_logits[:-1]]
    logits, card = (*clean, made.patch_logits[-1]), made.card.without_calibration()
    write_result(folder / name, replace(made, card=card, patch_logits=logits))
    return folder / name


@pytest.fixture
def view(qtbot, panel, tmp_path):
    panel.controllers.opener.open(write_case(tmp_path, "a"), write_case(tmp_path, "b", 5))
    settle(qtbot, panel)
    return panel.controllers.canvas.viewport


def canvas_of(panel):
    return panel.ui.tools.overlay.parentWidget()


def colour_at(qtbot, widget, place):
    qtbot.wait(100)
    image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGB32)
    return np.array(image.pixelColor(place).getRgb()[:3])


def keys(qtbot, panel, *pressed):
    for key in pressed:
        press(panel, key)
        settle(qtbot, panel)


def bar(panel):
    return panel.ui.places.title.text(), panel.ui.places.details.text()


def test_the_window_is_mostly_tissue_with_few_controls_and_no_paragraph(qtbot, panel, view):
    window, area, tools = panel.window(), canvas_of(panel), panel.ui.tools
    assert (window.width(), window.height()) == (1366, 740)
    assert area.width() * area.height() >= 0.7 * 1366 * 768
    covered = sum(e.width() * e.height() for e in (tools.top_bar, tools.overview, tools.legend))
    assert covered < 0.08 * area.width() * area.height()
    for _ in ("at rest", "at a place"):
        assert 12 < len(controls(panel)) <= 20
        labels = [each.text() for each in window.findChildren(QLabel) if each.isVisible()]
        assert max(len(text.split()) for text in labels) <= 8
        buttons = [each for each in controls(panel) if isinstance(each, QAbstractButton)]
        assert all(each.toolTip() for each in buttons)
        keys(qtbot, panel, "N")


def test_an_empty_window_says_what_to_drop_and_opens_a_folder(qtbot, panel, tmp_path, answer):
    empty = panel.ui.tools.empty
    assert "Drop a folder of slides here" in [each.text() for each in empty.findChildren(QLabel)]
    write_case(tmp_path, "a")
    answer(tmp_path)
    click(empty.open)
    settle(qtbot, panel)
    assert (empty.isVisible(), panel.controllers.canvas.viewport.is_fitted) == (False, True)


def test_with_every_dock_closed_she_can_read_on_and_get_the_list_back(qtbot, panel, view):
    for dock in panel.window().findChildren(QDockWidget):
        dock.hide()  # Qt 6 refuses to close one that has no button for it
    qtbot.wait(100)
    assert not panel.isVisible()
    assert view.is_fitted
    keys(qtbot, panel, "N", "Y")
    assert bar(panel)[0] == "Place 2 · 2 left"
    run(panel, "worklist")
    qtbot.waitUntil(panel.ui.slide_list.isVisible)


def test_the_places_of_a_case_go_down_as_they_are_decided(qtbot, panel, view):
    panel.controllers.editor.set_patient([panel.controllers.worklist.current], "P")
    for pressed, said in (("N", "3 places to check"), ("YX", "1 place to"), ("Y", "To diagnose")):
        keys(qtbot, panel, *pressed)
        qtbot.waitUntil(lambda said=said: said in panel.ui.case.verdict.text())
        case = panel.controllers.worklist.disclosure.open_case
        assert said in panel.ui.slide_list.text_of(case).badge.text


def test_one_key_decides_and_goes_on_until_all_are_done(qtbot, panel, view):
    assert bar(panel)[0] == "3 places to check"
    keys(qtbot, panel, "Y")
    assert not panel.controllers.worklist.review.regions
    for key, centre in (("N", FIRST), ("Y", SECOND), ("X", THIRD)):
        keys(qtbot, panel, key)
        assert view.centre == pytest.approx(centre)
    assert "1 place to check" in rows(panel)[0]
    keys(qtbot, panel, "Y")
    assert bar(panel) == ("All places done", "2 confirmed, 1 rejected")
    assert messages(panel).startswith("All places are done.")
    assert list(panel.controllers.worklist.review.regions.values()) == [True, False, True]
    assert view.is_fitted
    keys(qtbot, panel, "Ctrl+Z")
    assert (bar(panel)[0], view.centre) == ("Place 3 · 1 left", pytest.approx(THIRD))


def test_a_key_never_decides_on_a_place_that_is_not_on_screen(qtbot, panel, view):
    keys(qtbot, panel, "N")
    press(panel, "Y")
    keys(qtbot, panel, "Y")  # while the next is being flown to
    keys(qtbot, panel, "Down")
    qtbot.waitUntil(lambda: panel.controllers.tour.current is None)
    keys(qtbot, panel, "X")
    assert list(panel.controllers.worklist.review.regions.values()) == [True]


def test_a_key_decides_on_the_place_in_the_middle_and_not_on_one_at_the_edge(qtbot, panel, view):
    keys(qtbot, panel, "N")
    view.move_to(SECOND, 0.7)
    assert canvas_of(panel).rect().contains(on_screen(panel, FIRST[0] + 90, FIRST[1]))
    qtbot.waitUntil(lambda: bar(panel)[0] == "Place 2 of 3")
    keys(qtbot, panel, "X")
    assert [each.number for each in panel.controllers.tour.left] == [1, 3]


def test_undo_goes_back_to_a_place_only_for_a_decision(qtbot, panel, view):
    keys(qtbot, panel, "N", "Y", "Shift+N")
    click(panel.ui.places.confirm)
    keys(qtbot, panel, "N", "Shift+C")
    assert not panel.controllers.editor.can_undo_mark
    keys(qtbot, panel, "Ctrl+Z")
    assert bar(panel)[0] == "Place 2 of 3"


def test_teaching_leaves_the_list_still_and_an_undo_takes_it_back(qtbot, panel, view):
    canvas, tour = panel.controllers.canvas, panel.controllers.tour
    canvas.show_taught, show_taught = lambda *_: None, canvas.show_taught  # only this test teaches

    def teach(*lesion):
        result = canvas.model_result
        inside = [result.tree[-1].touching((x, y, x + 1, y + 1)) for x, y in lesion]
        logits = np.where(np.any(inside, 0)[:, None], [0.0, 5.0], [5.0, 0.0])
        show_taught(replace(result, patch_logits=(*result.patch_logits[:-1], logits)), True)
        settle(qtbot, panel)
        return [str(each.state) for each in tour.places]

    keys(qtbot, panel, "N", "X")
    expected = ["rejected", "to check", "cleared by your marks", "to check"]
    assert teach(SECOND, DOUBT) == expected
    assert messages(panel) == "Your marks have cleared place 3 and found place 4."
    assert teach(SECOND) == expected
    keys(qtbot, panel, "Ctrl+Z")
    assert (bar(panel)[0], messages(panel)) == ("Place 1 of 3", "Your decision is taken back.")


def test_nothing_is_called_done_while_teaching_may_add_a_place_or_has(qtbot, panel, view):
    controllers, answers = panel.controllers, SimpleQueue()
    canvas, tour, teaching = controllers.canvas, controllers.tour, controllers.teaching
    keys(qtbot, panel, "N", "Y", "Y")
    controllers.editor.set_patient([controllers.worklist.current], "P")
    click(diagnosis_card(panel).verdicts["tumour"])
    keys(qtbot, panel, "Escape")
    teaching._process.get = lambda: SimpleNamespace(stream=lambda *_: [answers.get(timeout=60)])
    teaching._wanted_request = lambda: SimpleNamespace(
        inputs=SimpleNamespace(model=None), marks=controllers.worklist.review.regions
    )

    def badges():
        controllers.worklist.regroup()
        return [each.split(", ")[1] for each in rows(panel) if each.startswith(("P ", "a,"))]

    def teach(*lesion):
        assert (bar(panel)[0], "done" in messages(panel)) == ("Seeking more places…", False)
        result = canvas.model_result
        inside = [result.tree[-1].touching((x, y, x + 1, y + 1)) for x, y in lesion]
        logits = np.where(np.any(inside, 0)[:, None], [0.0, 5.0], [5.0, 0.0])
        taught = replace(result, patch_logits=(*result.patch_logits[:-1], logits))
        answers.put(CorrectedResult(taught, "", []))
        settle(qtbot, panel)

    press(panel, "X")
    teach(FIRST, SECOND, DOUBT)
    assert (bar(panel)[0], badges()) == ("1 place to check", ["1 place to check"] * 2)
    assert "done" not in messages(panel)
    keys(qtbot, panel, "N")
    press(panel, "X")
    teach(FIRST, SECOND)
    assert (bar(panel)[0], badges()) == ("All places done", ["To sign out", "Diagnosed"])
    assert (messages(panel).startswith("All places are done."), tour.left) == (True, [])


def test_a_reopened_slide_is_not_called_done_before_its_places_are_listed(qtbot, panel, view):
    keys(qtbot, panel, "N", "Y", "J")
    titles = set()
    for signal in (panel.controllers.tour.changed, panel.controllers.canvas.result_changed):
        signal.connect(lambda: titles.add(bar(panel)[0]))
    keys(qtbot, panel, "K")
    assert (len(panel.controllers.tour.left), "All places done" in titles) == (2, False)


def test_after_a_restart_a_diagnosed_row_says_how_few_places_were_decided(qtbot, panel, view):
    keys(qtbot, panel, "N", "Y", "Ctrl+2")
    panel.ui.slide_list._places_left.clear()
    panel.controllers.worklist.refresh_list()
    settle(qtbot, panel)
    assert next(e for e in rows(panel) if e[:2] == "a,").startswith("a, Diagnosed, 1 of 3 decided")


def test_no_line_is_drawn_over_the_scale_bar(qtbot, panel, view):
    overlay = panel.ui.tools.overlay
    bar_of = lambda: painted(overlay)[-37:-11, -60:-11].copy()  # noqa: E731
    view.move_to(FIRST, 1)
    clean, corner = bar_of(), QPoint(overlay.width() - 30, overlay.height() - 24)
    x, y = view.point_at((corner.x(), corner.y()))
    stroke = Stroke.around(StrokeKind.LESION, shapely.box(x - 200, y, x, y + 200))
    panel.controllers.editor.edit(lambda review: review.drawing([stroke]))
    assert painted(overlay)[corner.y(), corner.x() - 150, 3] == 255
    assert (clean[..., 3].min(), np.array_equal(bar_of(), clean)) == (255, True)


def test_a_negative_diagnosis_beside_a_confirmed_place_is_questioned(qtbot, panel, view):
    keys(qtbot, panel, "N", "Y")
    click(diagnosis_card(panel).verdicts["normal"])
    settle(qtbot, panel)
    assert "negative, but have confirmed" in warnings(panel)
    assert "lesion marked" in rows(panel)[0]


def test_an_error_on_screen_does_not_silence_the_tour(qtbot, panel, view, tmp_path):
    panel.controllers.drawing.import_outlines(tmp_path / "absent.geojson")
    keys(qtbot, panel, "N", "Y", "Y", "Y")
    assert "absent.geojson" in errors(panel)
    assert messages(panel).startswith("All places are done.")


def test_a_map_taught_without_the_results_model_erases_none_of_its_lesion(qtbot, panel, view):
    canvas = panel.controllers.canvas
    clean = tuple(np.tile([5.0, 0.0], (len(each), 1)) for each in canvas.result.patch_logits)
    maps = SlideMaps.of(canvas.result, replace(canvas.result, patch_logits=clean), False, ())
    assert maps.by_kind[MapKind.COMBINED][-1].band_at(*FIRST) == Band.LESION


def test_a_field_counts_only_once_it_has_been_read_from_the_slide(qtbot, panel, view, monkeypatch):
    view.move_to(zoom=0.1)
    qtbot.waitUntil(lambda: view.layer.data_level == 1)
    get_settings().experimental.async_ = True
    trail, disk, read = panel.controllers.trail, threading.Event(), LazyLevel._read_or_grey
    monkeypatch.setattr(LazyLevel, "_read_or_grey", lambda *box: disk.wait(60) and read(*box))
    view.move_to((1400, 800), 2)
    qtbot.wait(1500)
    early = [each[:2] for each in trail.fields]
    disk.set()
    assert (1400, 800) not in early
    qtbot.waitUntil(lambda: (1400, 800) in [each[:2] for each in trail.fields])


def test_the_tour_says_when_it_turns_back(qtbot, panel, view):
    keys(qtbot, panel, "N", "N", "N", "N")
    assert messages(panel) == "Back to number 1, which you passed over."


def test_a_number_on_the_slide_or_a_zoom_by_hand_chooses_the_place(qtbot, panel, view):
    qtbot.wait(100)
    above = on_screen(panel, SECOND[0], SECOND[1] - 0.9 * PATCH) - QPoint(0, 12)
    click(canvas_of(panel), above)
    settle(qtbot, panel)
    assert (bar(panel)[0], view.centre) == ("Place 2 of 3", pytest.approx(SECOND))
    click(panel.ui.tools.overview, panel.ui.tools.overview.to_overview(*THIRD).toPoint())
    qtbot.waitUntil(lambda: bar(panel)[0] == "Place 3 of 3")


def test_the_map_is_coloured_at_low_power_and_only_outlines_from_10x(qtbot, panel, view):
    def colour(point):
        return colour_at(qtbot, canvas_of(panel), on_screen(panel, *point))

    def yellow_pixels():
        """Along a row that crosses the first place, and passes below its yellow number."""
        image, y = canvas_of(panel).grab().toImage(), on_screen(panel, *FIRST).y() + 40
        line = np.array([image.pixelColor(x, y).getRgb()[:3] for x in range(image.width())])
        return ((line[:, 1] > 190) & (line[:, 2] < 60)).sum()

    keys(qtbot, panel, "Minus")
    (red, green, blue), doubt = colour(FIRST), colour(DOUBT)
    assert min(red, green) > blue + 100
    assert doubt[2] > max(doubt[:2]) + 80
    assert colour((1400, 800)) == pytest.approx(NODE, abs=2)
    # On these routes neither point is a stop, which would have a proposed ruler across it.
    for point, route in ((DOUBT, "route_places"), (FIRST, "route_lower_scores")):
        run(panel, route)
        view.move_to(point)
        keys(qtbot, panel, "3")
        assert colour(point) == pytest.approx(NODE, abs=2)
    across = [colour((FIRST[0] + x, FIRST[1])) for x in (1.5 * PATCH - 12, 1.5 * PATCH + 30)]
    assert np.abs(np.subtract(across[0], NODE)).max() <= 2
    assert 2 <= yellow_pixels() <= 6
    run(panel, "route_places")
    settle(qtbot, panel)
    keys(qtbot, panel, "N")
    assert panel.controllers.tour.proposed.outline.contains(shapely.Point(FIRST))
    assert yellow_pixels() == 0  # the finer outline takes the place of the map's


def test_the_plain_maps_are_one_key_away(qtbot, viewer, panel, view):
    names = []
    for key in "UPP":
        keys(qtbot, panel, key)
        names.append(viewer.layers[1].name.split(" at ")[0])
    assert names == ["Entropy", "Lesion probability", "Suspicion and doubt"]


def test_a_negative_diagnosis_first_says_what_was_not_looked_at(qtbot, panel, view):
    worklist, line = panel.controllers.worklist, panel.ui.unseen.text
    first = worklist.current
    keys(qtbot, panel, "Ctrl+1")
    assert line.isVisible()
    assert (line.text(), first.review.answer) == (
        "Not looked at: 3 places, 1 dense area.",
        "",
    )
    click(panel.ui.unseen.show_me)
    for _ in range(20):
        settle(qtbot, panel)
        if messages(panel).startswith("You have looked at every"):
            break
        take_offer(panel, "Next (L)")
    keys(qtbot, panel, "Ctrl+1")
    assert (first.review.answer, worklist.current.name) == ("normal", "b")
    keys(qtbot, panel, "Ctrl+1", "Ctrl+1")
    assert [each.review.answer for each in worklist.disclosure.slides] == ["normal"] * 2


def test_signing_out_names_the_slide_that_was_not_looked_at(qtbot, panel, view):
    controllers = panel.controllers
    controllers.editor.set_patient(controllers.worklist.disclosure.slides, "P")
    keys(qtbot, panel, "N", "Y", "Y", "Y", "Ctrl+2", "Ctrl+2")
    diagnosis_card(panel)
    click(panel.ui.case.sign)
    (dialog,) = (each for each in panel.window().findChildren(QDialog) if each.isVisible())
    qtbot.waitUntil(dialog.ok.isEnabled, timeout=PATIENCE_MS)
    said = [each.text() for each in dialog.findChildren(QLabel)]
    assert "Not looked at: 3 places, 2 dense areas, on a, b." in said
    dialog.reject()


def test_the_overview_shades_what_was_viewed_and_that_is_kept(qtbot, panel, view, tmp_path):
    overview, trail = panel.ui.tools.overview, panel.controllers.trail

    def green(point):
        red, green, _ = colour_at(qtbot, overview, overview.to_overview(*point).toPoint())
        return green - red

    for point, key in (((1400, 800), "3"), ((500, 1200), "2")):
        view.move_to(point)
        keys(qtbot, panel, key)
        qtbot.waitUntil(lambda at=point: any(each[:2] == at for each in trail.fields))
    keys(qtbot, panel, "3")
    view.move_to((2040, 1530))
    shades = [green(point) for point in ((1400, 800), (900, 1300))]
    assert shades[0] > shades[1] > NODE[1] - NODE[0] + 30
    keys(qtbot, panel, "H")
    assert overview.isVisible()
    before = set(trail.fields)
    keys(qtbot, panel, "J")
    panel.controllers.saving.flush()
    assert list(tmp_path.glob("ufcmil-reviews/*.trail-by-*.jsonl"))
    assert (1400, 800) not in [each[:2] for each in trail.fields]
    keys(qtbot, panel, "K")
    assert before <= set(trail.fields)


def test_an_arrow_moves_one_field_as_the_slide_lies_on_screen(qtbot, panel, view):
    keys(qtbot, panel, "4")
    (x, y), (width, height) = view.centre, np.divide(view.pane_size, view.zoom)
    keys(qtbot, panel, "Right", "Up")
    assert view.centre == pytest.approx((x + 0.9 * width, y - 0.9 * height))
    view.move_to((x, y))
    keys(qtbot, panel, "R", "Right")  # the slide's top is now on the right
    assert view.centre == pytest.approx((x, y - 0.9 * width))
    keys(qtbot, panel, *["Right"] * 4)
    assert view.centre == pytest.approx((x, 0), abs=1e-6)


@pytest.mark.parametrize("angle", [90, -35])
def test_the_map_and_a_ruler_stay_on_their_tissue_when_the_slide_turns(qtbot, panel, view, angle):
    click(panel.ui.tools.view.opener)
    panel.ui.tools.view.angle.setValue(angle)
    keys(qtbot, panel, "Escape")
    along = QPointF(on_screen(panel, 2048, 0) - on_screen(panel, 0, 0))
    assert np.degrees(np.arctan2(along.y(), along.x())) == pytest.approx(angle, abs=0.3)
    area = canvas_of(panel)
    assert all(area.rect().contains(on_screen(panel, x, y)) for x in (0, 2048) for y in (0, 1536))
    assert colour_at(qtbot, area, on_screen(panel, *FIRST))[1] > 160
    assert colour_at(qtbot, area, on_screen(panel, 1400, 800)) == pytest.approx(NODE, abs=2)
    assert colour_at(qtbot, area, on_screen(panel, 1000, 1480)).min() > 220
    press(panel, "M")
    drag(area, on_screen(panel, *FIRST), on_screen(panel, *DOUBT))
    assert panel.controllers.worklist.review.rulers[0] == pytest.approx((*FIRST, *DOUBT), abs=3)


def test_each_slide_has_its_own_view_and_tone_for_each_reader(qtbot, panel, view):
    canvas, card, area = panel.controllers.canvas, panel.ui.tools.view, canvas_of(panel)
    view.move_to((1400, 800))
    keys(qtbot, panel, "3", "R")
    click(card.opener)
    card.brightness.setValue(50)
    card.contrast.setValue(20)
    keys(qtbot, panel, "Escape")
    expected = 255 * ((np.array(NODE) - 30) / 225) ** (2.5**-0.5)
    assert colour_at(qtbot, area, area.rect().center()) == pytest.approx(expected, abs=3)
    assert card.opener.text() == "10x · 90° · colours adjusted"
    keys(qtbot, panel, "J")
    assert (canvas.viewport.is_fitted, canvas.viewed.angle) == (True, 0)
    assert colour_at(qtbot, area, on_screen(panel, 1400, 800)) == pytest.approx(
        np.add(NODE, 5), abs=2
    )
    keys(qtbot, panel, "K")
    assert canvas.viewport.view == pytest.approx((1400, 800, 2, 90, 0.5, 0.2))
    panel.controllers.worklist.set_reader("another")
    assert canvas.viewport.view == (0,) * 6


def test_the_next_slide_shows_when_napari_reads_it_in_the_background(qtbot, panel, view):
    get_settings().experimental.async_ = True  # as under `ufcmil view`
    press(panel, "J")
    assert panel.controllers.canvas.shows_last_slide
    settle(qtbot, panel)
    colour = partial(colour_at, qtbot, canvas_of(panel), on_screen(panel, 1400, 800))
    qtbot.waitUntil(lambda: colour() == pytest.approx(np.add(NODE, 5), abs=2))
    assert panel.controllers.canvas.maps.result.slide.path.endswith("b.tiff")


def test_a_slide_that_was_read_ahead_is_opened_anew_once_its_file_is_replaced(
    qtbot, panel, view, tmp_path
):
    qtbot.waitUntil(lambda: bool(panel.controllers.canvas.read_ahead._ready), timeout=PATIENCE_MS)
    new = write_tiff(tmp_path / "new.tiff", np.full((512, 512, 3), 90, np.uint8), MPP)
    # Windows lets a file that is open be copied over, but not renamed over.
    (shutil.copy2 if os.name == "nt" else os.replace)(new, tmp_path / "b.tiff")
    keys(qtbot, panel, "J")
    assert panel.controllers.canvas.viewed.slide.size == (512, 512)


def test_a_fitted_slide_stays_fitted_as_the_window_changes(qtbot, viewer, panel, view):
    before = view.zoom
    viewer.window.resize(1000, 600)
    qtbot.waitUntil(lambda: view.zoom < 0.8 * before)
    assert on_screen(panel, 0, 1536).y() == pytest.approx(0.99 * canvas_of(panel).height(), abs=2)


def test_the_readout_follows_the_slide_under_a_mouse_that_rests(qtbot, panel, view):
    area, readout = canvas_of(panel), panel.ui.tools.readout
    view.move_to(FIRST, 2)
    move(area, area.rect().center())
    qtbot.waitUntil(lambda: readout.isVisible() and "tumour 0.99" in readout.text())
    view.move_to(DOUBT)
    assert not readout.isVisible()
    qtbot.waitUntil(lambda: readout.isVisible() and "tumour 0.45" in readout.text())
    press(panel, "J")
    assert not readout.isVisible()


def test_the_sheet_has_every_key(qtbot, panel):
    listed = {name for lines in SHEET.values() for names, _ in lines for name in names.split()}
    in_words = ("pan_", "nudge_", "diagnosis_", "keys")
    assert {name for name in KEYS if not name.startswith(in_words)} <= listed
    press(panel, "F1")
    (dialog,) = (each for each in panel.window().findChildren(QDialog) if each.isVisible())
    assert "Y, O, X" in [each.text() for each in dialog.findChildren(QLabel)]
    dialog.reject()
