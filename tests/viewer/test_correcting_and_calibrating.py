"""Correcting another lab's model with outlines, and calibrating or training on diagnoses."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from driving import (
    PATIENCE_MS,
    choose,
    click,
    diagnosis_card,
    drag,
    encircle,
    export,
    press,
    rows,
    run,
    settle,
    shown,
)
from qtpy.QtCore import QPoint
from qtpy.QtWidgets import QAbstractButton, QComboBox, QLabel
from reading import call_negative, open_folder, set_reader
from shapely.geometry import shape
from support import (
    hand_made_result,
    review_of,
    slide_pixels,
    ufcmil,
    write_tiff,
    write_with_result,
)

from napari_ufcmil.base.files import file_sha256
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.model.model import load_model
from napari_ufcmil.reports.wording.maps import Band, MapKind
from napari_ufcmil.results.result import SlideRecord
from napari_ufcmil.results.storage import write_result
from napari_ufcmil.reviews.marks.findings import OUTSIDE

pytestmark = pytest.mark.one_binding
PATIENTS = 10


@pytest.fixture(scope="module")
def predicted(tmp_path_factory, model_file):
    """Slides of ten patients, with results. Those of even numbers have a tumour."""
    folder = tmp_path_factory.mktemp("month")
    for n in range(PATIENTS):
        write_tiff(folder / f"{n}.tiff", slide_pixels("normal" if n % 2 else "tumour", 400 + n))
    assert ufcmil("predict", folder, "--model", model_file, "--out", folder / "results") == 0
    return folder


@pytest.fixture
def folder(predicted, tmp_path):
    return shutil.copytree(predicted, tmp_path / "month")


@pytest.fixture
def opened(qtbot, panel, folder, model_file):
    return open_folder(qtbot, panel, folder, model_file)


def diagnose(folder, slides=range(PATIENTS), sighted=(), classes=("normal", "lesion")):
    for n in slides:
        file = review_of(folder / f"{n}.tiff")
        if n in sighted:
            file.note_sighting()
        said = {"verdict": classes[1 - n % 2], "classes": Classes(classes, 0), "patient": f"p{n}"}
        file.update(lambda review, said=said: replace(review, **said))


def wait_for_comparison(qtbot, dialog):
    click(dialog.start)
    qtbot.waitUntil(
        lambda: bool(dialog.keep.isVisible() or dialog.error.text()), timeout=PATIENCE_MS
    )
    assert not dialog.error.text()
    return [label.text() for label in dialog.table.findChildren(QLabel)]


def test_not_lesion_corrects_the_map_and_leaves_the_verdict(qtbot, opened):
    canvas, line = opened.controllers.canvas, opened.ui.card.opener
    result, verdict = canvas.result, line.accessibleName()
    assert canvas.viewed.shown_map.outlines[Band.LESION]
    press(opened, "W")
    encircle(opened, (128, 64, 256, 192))
    settle(qtbot, opened)
    (taught,) = canvas.maps.by_kind[MapKind.TAUGHT]
    assert result.tree[-1].to_grid(result.patch_scores(-1), 0)[2:6, 4:8].min() > 0.5
    assert taught.grid[2:6, 4:8].max() < 0.5
    assert canvas.maps.source_of(canvas.viewed.shown_map) is canvas.taught
    assert not canvas.viewed.shown_map.outlines[Band.LESION]
    assert "With your marks" in opened.ui.tools.legend.text()
    assert (canvas.result, line.accessibleName()) == (result, verdict)
    run(opened, "learned")
    assert "promises nothing" in opened.ui.teach.status.text()
    run(opened, "learn")
    settle(qtbot, opened)
    assert MapKind.TAUGHT not in canvas.maps.by_kind
    assert "With your marks" not in opened.ui.tools.legend.text()


def test_no_part_of_a_redrawn_region_is_exported_as_rejected_or_normal(
    qtbot, opened, answer, tmp_path
):
    run(opened, "learn")
    press(opened, "N")
    region = opened.controllers.tour.current.region.outline
    run(opened, "redraw")
    assert opened.controllers.worklist.review.all_strokes == ()
    left, top, right, bottom = region.bounds
    encircle(opened, (left + 4, top + 4, right - 20, bottom - 20))
    qtbot.waitUntil(lambda: opened.ui.places.details.text().endswith("outlined"))
    menu = opened.ui.exports
    exported = export(qtbot, menu, menu.regions, answer, tmp_path / "0.geojson")
    areas = {}
    for each in json.loads(exported.read_text("utf-8"))["features"]:
        name = each["properties"]["classification"]["name"]
        areas[name] = areas.get(name, 0) + (shape(each["geometry"]) & region).area
    assert (areas["Lesion"] > 0, "Normal" in areas) == (True, False)


def test_confirming_a_redrawn_place_keeps_the_size_that_was_drawn(qtbot, opened):
    worklist, tour = opened.controllers.worklist, opened.controllers.tour
    run(opened, "learn")
    press(opened, "N")
    place = tour.current
    run(opened, "redraw")
    left, top, right, bottom = place.region.outline.bounds
    encircle(opened, (left + 4, top + 4, (left + right) / 2, (top + bottom) / 2))
    press(opened, "Escape")
    settle(qtbot, opened)
    (drawn,) = worklist.review.deposits
    for key, node in (("Y", ""), ("O", OUTSIDE)):
        tour.visit_number(place.number)
        settle(qtbot, opened)
        press(opened, key)
        assert (worklist.review.deposits, worklist.review.regions) == (
            (replace(drawn, node=node),),
            {},
        )
        assert tour.current is None or tour.current.number != place.number


def test_undo_takes_back_the_last_step_of_any_kind_on_any_slide(qtbot, panel, tmp_path):
    def state():
        review = first.review
        return review.verdict, len(review.pictures), len(review.rulers), [*review.regions.values()]

    for name in "ab":
        write_with_result(tmp_path / f"{name}.tiff", 0.9)
    open_folder(qtbot, panel, tmp_path)
    first = panel.controllers.worklist.current
    states = [state()]
    press(panel, "N")
    settle(qtbot, panel)
    for keys in ("Shift+Y", "Shift+R", "Shift+C", "Ctrl+2"):
        press(panel, keys)
        if keys == "Shift+R":
            drag(panel.ui.tools.overlay.parentWidget(), QPoint(200, 200), QPoint(300, 260))
        states.append(state())
    assert (states[-1], panel.controllers.worklist.current is first) == (
        ("tumour", 1, 1, [True]),
        False,
    )
    for earlier in reversed(states[:-1]):
        press(panel, "Ctrl+Z")
        assert (state(), panel.controllers.worklist.current) == (earlier, first)
    for later in states[1:]:
        press(panel, "Ctrl+Shift+Z")
        assert state() == later


def test_the_tour_reaches_every_region(qtbot, panel, tmp_path):
    # The patches lie so far apart that each is a place of its own.
    path = write_tiff(tmp_path / "a.tiff", np.full((2560, 2560, 3), 200, np.uint8), 2)
    lesion = np.full((320, 320), 0.01)
    lesion[::32, ::32] = np.linspace(0.99, 0.8, 100).reshape(10, 10)
    record = SlideRecord(str(path), file_sha256(path), (2560, 2560), 2)
    write_result(tmp_path / "a", hand_made_result(lesion, slide=record))
    open_folder(qtbot, panel, tmp_path / "a")
    scores = []
    for _ in range(101):
        press(panel, "N")
        scores.append(panel.controllers.tour.current.region.score)
    assert scores == pytest.approx([*np.linspace(0.99, 0.8, 100), 0.99])
    assert panel.controllers.worklist.review.state == "not reviewed"


def test_the_window_uses_clinical_wording(qtbot, opened):
    def words():
        qtbot.wait(20)
        parts = opened.window().findChildren((QLabel, QAbstractButton))
        texts = [each.text() for each in parts if each.isVisible()]
        texts += (each.currentText() for each in opened.window().findChildren(QComboBox))
        return f"{' '.join(texts)} "

    maps = opened.ui.tools.maps
    click(opened.ui.card.opener)
    said = words()
    click(opened.ui.tools.legend)
    said += words()
    choose(maps.others, "Suspicious")
    assert opened.controllers.canvas.viewed.shown_map.kind == MapKind.SETS
    said += words() + " ".join(each.text() for each in opened.menus.actions.values())
    for word in ("Accepted error rate", "20 in 100", "Model unsure", "Cannot exclude", "thorough"):
        assert word in said
    assert not [term for term in ("α", "ntropy", "onformal", "flag", "guided") if term in said]
    assert "entropy" in maps.kinds[MapKind.UNCERTAINTY].toolTip()


def test_one_key_diagnoses_and_goes_on_and_records_whether_it_was_blind(
    qtbot, viewer, panel, folder, model_file
):
    set_reader(qtbot, panel, blind=True)
    open_folder(qtbot, panel, folder, model_file)
    assert [row.split(", ")[:2] for row in rows(panel)] == [[str(n), "Hidden"] for n in range(10)]
    assert (shown(viewer), panel.controllers.tour.places, panel.ui.card.promise.text()) == (
        ["0"],
        [],
        "",
    )
    press(panel, "Ctrl+2")
    call_negative(qtbot, panel)
    press(panel, "Ctrl+3")
    assert shown(viewer) == ["3"]
    set_reader(qtbot, panel, blind=False)
    assert panel.controllers.canvas.viewed.shown_map.kind == MapKind.COMBINED
    set_reader(qtbot, panel, blind=True)
    call_negative(qtbot, panel)
    reviews = [review_of(folder / f"{n}.tiff").review for n in range(4)]
    assert [(each.answer, each.blind) for each in reviews] == [
        *(("tumour", True), ("normal", True), ("unsure", True), ("normal", False))
    ]


def test_earlier_verdicts_take_the_models_names_and_unnamed_reviews_can_be_taken_over(
    qtbot, panel, folder, model_file
):
    diagnose(folder, [0])
    shutil.copytree(Path(__file__).parents[1] / "formats/v1/reviewed", folder, dirs_exist_ok=True)
    panel.ui.form.model.value = model_file
    panel.controllers.opener.open(folder)
    panel.controllers.analysis.pause()
    settle(qtbot, panel)
    assert {name: each.isChecked() for name, each in panel.ui.review.verdicts.items()} == {
        "normal": False,
        "tumour": True,
    }
    panel.controllers.opener.open(folder / "slide.png")
    diagnosis_card(panel)
    assert "tumour; patient 007" in panel.ui.others.text.text()
    click(panel.ui.others.take_over)
    assert (panel.ui.others.isVisible(), panel.ui.review.patient.text()) == (False, "007")
    set_reader(qtbot, panel, "Bo")
    diagnosis_card(panel)
    assert (panel.ui.others.isVisible(), panel.ui.review.patient.text()) == (True, "")


def test_the_plan_says_what_is_lacking_and_which_reads_were_not_blind(
    qtbot, panel, folder, model_file
):
    diagnose(folder, range(7), sighted=(2, 3))
    open_folder(qtbot, panel, folder, model_file)
    run(panel, "calibrate")
    dialog = panel.ui.improve.dialog
    assert "3 “normal”, 4 “tumour”" in dialog.text.text()
    assert "5 in 100 needs 25 of each" in dialog.text.text()
    assert "2 of these 7 slides with another answer in sight (2, 3)" in dialog.warnings.text()
    assert dialog.error.text().endswith("2 more “normal” and 1 more “tumour”.")
    assert not dialog.start.isEnabled()


def test_a_calibrated_model_is_compared_kept_and_exported(
    qtbot, panel, folder, model_file, answer, tmp_path
):
    diagnose(folder)
    before = model_file.read_bytes()
    open_folder(qtbot, panel, folder, model_file)
    run(panel, "calibrate")
    click(panel.ui.improve.dialog.start)
    qtbot.waitUntil(panel.ui.improve.dialog.progress.isVisible)
    click(panel.ui.improve.dialog.cancel)
    assert (panel.controllers.analysis.model.path, (folder / "ufcmil-models").exists()) == (
        model_file,
        False,
    )

    run(panel, "calibrate")
    dialog = panel.ui.improve.dialog
    assert not dialog.warnings.text()
    cells = wait_for_comparison(qtbot, dialog)
    assert (cells[7:9], cells[14:16]) == (["Before", "20 in 100"], ["After", "20 in 100"])
    click(dialog.keep)
    settle(qtbot, panel)
    (kept,) = (folder / "ufcmil-models").iterdir()
    assert (panel.controllers.canvas.result.model.path, model_file.read_bytes()) == (
        str(kept),
        before,
    )
    assert panel.controllers.canvas.result.calibration.patients == (4, 4)
    menu = panel.ui.exports
    copy = export(qtbot, menu, menu.model, answer, tmp_path / "ours.ufcmil")
    assert len(load_model(copy).card.calibrated_on) == 8


def test_a_model_is_trained_on_the_diagnoses(qtbot, panel, folder):
    for n in range(PATIENTS, 18):
        write_tiff(folder / f"{n}.tiff", slide_pixels("normal" if n % 2 else "tumour", 400 + n))
    shutil.rmtree(folder / "results")
    diagnose(folder, range(18))
    open_folder(qtbot, panel, folder)
    run(panel, "train")
    dialog = panel.ui.improve.dialog
    assert "8 patients train it, 8 set its thresholds, and 2 are held back" in dialog.text.text()
    assert "Before" not in wait_for_comparison(qtbot, dialog)
    click(dialog.keep)
    card = panel.controllers.analysis.model.card
    assert (
        sum(card.learned_from("", e.patient) for e in panel.controllers.worklist.disclosure.slides),
        card.calibration.alpha,
    ) == (8, 0.2)
    assert not {*card.fitted_on} & {*card.calibrated_on}
