"""A pathologist's morning, from an empty window to the next day. Each step starts afresh."""

import json
import shutil

import pytest
from driving import (
    choose,
    click,
    click_item,
    drag,
    export,
    move,
    on_screen,
    open_panel,
    press,
    rows,
    settle,
    shown,
)
from qtpy.QtCore import QPoint
from qtpy.QtWidgets import QPlainTextEdit
from support import LESION_BOX, read_csv, review_of, slide_pixels, ufcmil, write_tiff

from napari_ufcmil.results.storage import load_result
from ufcmil_train.cohort.labels import read_labels


@pytest.fixture(scope="module")
def predicted(tmp_path_factory, model_file):
    """Five slides, of which `ufcmil predict` can analyse three."""
    folder = tmp_path_factory.mktemp("nodes")
    for seed, name in enumerate(("a-tumour", "b-normal", "c-tumour"), 200):
        write_tiff(folder / f"{name}.tiff", slide_pixels(name[2:], seed), reductions=(4,))
    write_tiff(folder / "d-<b>bare.tiff", slide_pixels("normal", 204), None)
    (folder / "e-broken.svs").write_bytes(b"not a slide")
    assert ufcmil("predict", folder, "--model", model_file, "--out", folder / "results") == 1
    return folder


@pytest.fixture
def folder(predicted, tmp_path):
    return shutil.copytree(predicted, tmp_path / "nodes")


@pytest.fixture
def opened(qtbot, panel, folder, model_file):
    """The panel at the first slide, with the stored results."""
    panel.form.model.value = model_file
    panel.open(folder)
    choose(panel.worklist.order, "By name")
    settle(qtbot, panel)
    return panel


@pytest.fixture
def reviewed(qtbot, opened):
    """With a confirmed region, a ruler, a verdict and a note."""
    press(opened, "N")
    settle(qtbot, opened)
    click(opened.regions.confirm)
    press(opened, "Shift+R")
    drag(opened.tools.overlay, QPoint(100, 100), QPoint(400, 500))
    click(opened.review.verdicts["tumour"])
    opened.review.note.setFocus()
    qtbot.keyClicks(opened.review.note, "junk <i>")  # none of these may act as a key
    press(opened, "Escape")
    return opened


def test_a_folder_is_analysed_from_the_open_slide_on(
    qtbot, viewer, panel, folder, model_file, answer
):
    shutil.rmtree(folder / "results")
    answer(folder)
    click(panel.worklist.folder_button)
    assert shown(viewer) == ["a-tumour"]
    settle(qtbot, panel)
    assert panel.card.confidence.text().startswith("Choose a model")
    click_item(panel.worklist.rows, [row[0] for row in rows(panel)].index("c"))
    order = []
    panel.session.background.changed.connect(
        lambda case: case and case.held and order.append(case.name)
    )
    panel.form.model.value = model_file
    settle(qtbot, panel)
    assert list(dict.fromkeys(order)) == ["c-tumour", "a-tumour", "b-normal"]
    assert panel.worklist.counts.text() == "3 of 5 analysed, 0 reviewed"
    assert all(case.thumbnail is not None for case in panel.session.worklist.entries)
    choose(panel.worklist.order, "By name")
    assert [row.split(", ")[1] for row in rows(panel)][3:] == ["Check the scale", "Failed"]
    press(panel, "K")
    press(panel, "PageUp")
    assert shown(viewer)[0] == "a-tumour"


@pytest.mark.usefixtures("opened")
def test_the_verdict_is_that_of_the_command(panel, folder):
    row = read_csv(folder / "results" / "predictions.csv")[0]
    assert row["verdict"] in panel.card.verdict.text().lower()
    assert f"{float(row['p_tumour']):.0%}" in panel.card.confidence.text()
    assert "at most 20 in 100" in panel.card.promise.text()
    click(panel.card.model_button)
    text = panel.card.findChild(QPlainTextEdit)
    assert "Encoder: test_resnet" in text.toPlainText()
    text.window().close()


@pytest.mark.usefixtures("opened")
def test_the_maps_follow_the_zoom_and_her_choice(viewer, panel, folder):
    tools, canvas = panel.tools, panel.tools.overlay.parentWidget()
    patches = {
        (p["level"], p["x"], p["y"]): p for p in read_csv(folder / "results/a-tumour/patches.csv")
    }
    for power, mpp, level in ((2, 2, "0"), (10, 1, "1"), (20, 0.5, "2")):
        click(tools.bar.powers[power])
        assert (tools.bar.power.text(), shown(viewer)[1]) == (
            f"{power}x",
            f"Entropy at {mpp} µm/px",
        )
        move(canvas, on_screen(panel, 144, 144))
        assert (
            f"unsure {float(patches[level, '128', '128']['entropy']):.2f}" in tools.readout.text()
        )
    move(canvas, on_screen(panel, 480, 340))
    assert tools.readout.text().startswith("Not assessed")
    choose(panel.maps.level, "Pinned to 5x")
    press(panel, "U")
    assert shown(viewer)[1] == "Lesion probability at 2 µm/px"
    click(panel.maps.more)
    panel.maps.menu.actions()[-2].trigger()
    panel.maps.menu.close()
    assert "no patch-level guarantee" in shown(viewer)[1]
    click(panel.maps.kinds["Conformal sets"])
    panel.maps.opacity.setValue(40)
    assert (shown(viewer)[1], viewer.layers[1].opacity) == ("Conformal sets", 0.1)  # washed, at 20x
    assert "show any suspicious patch" in panel.maps.description.text()
    click(tools.overview, QPoint(33, 33))
    assert panel.session.view.centre == pytest.approx((128, 128))

    press(panel, "U")
    press(panel, "G")
    pane = QPoint(*(round(side) for side in panel.session.view.pane_size))
    move(tools.overlay, on_screen(panel, 144, 144) + QPoint(pane.x(), 0))
    assert tools.readout.text().startswith("10x patch")
    drag(tools.overlay, pane + QPoint(50, 50), pane + QPoint(40, 30))
    assert panel.session.view.centre == pytest.approx((148, 168))  # at 10x now
    press(panel, "G")
    assert tools.bar.power.text() == "20x"


@pytest.mark.usefixtures("opened")
def test_the_tour_descends_to_the_lesion_and_takes_her_decision(qtbot, panel):
    levels = []

    def note_level():
        levels.append(panel.session.viewed.shown.index)

    panel.session.map_changed.connect(note_level)
    press(panel, "N")
    settle(qtbot, panel)
    panel.session.map_changed.disconnect(note_level)
    # On a slow computer a flight may skip frames, but it never turns back to a coarser level.
    descent = levels[levels.index(min(levels)) :] if levels else []
    assert descent == sorted(descent)
    (x, y), (left, top, right, bottom) = panel.session.view.centre, LESION_BOX
    assert (left < x < right, top < y < bottom, panel.tools.bar.power.text()) == (True, True, "20x")
    assert panel.session.review.state == "not reviewed"  # a visit is no judgement
    assert "mm²" in panel.regions.details.text()
    qtbot.waitUntil(lambda: len(panel.tour.pictures) == len(panel.tour.regions))
    press(panel, "Shift+X")
    assert panel.regions.reject.isChecked()
    click(panel.regions.confirm)
    assert panel.regions.gallery.item(0).text().endswith("confirmed")
    choose(panel.regions.ranking, "By doubt")
    assert panel.tour.regions[-1].kind == "decided earlier"


@pytest.mark.usefixtures("reviewed")
def test_her_review_is_saved_as_she_goes_and_the_keys_work_again(qtbot, viewer, panel, folder):
    press(panel, "H")
    assert shown(viewer) == ["a-tumour"]
    press(panel, "H")
    assert len(shown(viewer)) == 2
    qtbot.waitUntil(lambda: review_of(folder / "a-tumour.tiff").review.note == "junk <i>")
    qtbot.waitUntil(lambda: "Saved beside the slide" in panel.review.saved.text())


@pytest.mark.usefixtures("opened")
def test_another_alpha_reaches_every_stored_result(qtbot, panel, folder):
    offered = [panel.card.alpha.itemText(n) for n in range(panel.card.alpha.count())]
    assert offered == ["20 in 100", "25 in 100", "30 in 100"]
    choose(panel.card.alpha, "30 in")
    assert "at most 30 in 100" in panel.card.promise.text()
    assert "rate was changed from 20 in 100 to 30 in 100" in panel.card.warnings.text()
    assert panel.session.background.analysing is None
    settle(qtbot, panel)
    saved = [load_result(each) for each in folder.glob("results/*-*/")]
    assert [(each.first_alpha, each.calibration.alpha) for each in saved] == [(0.2, 0.3)] * 3


@pytest.mark.one_binding
@pytest.mark.usefixtures("reviewed")
def test_each_export_holds_her_review(qtbot, panel, answer, tmp_path):
    choose(panel.card.alpha, "30 in")
    menu, out = panel.worklist.exports, tmp_path
    for action, name in (
        (menu.report, "r.html"),
        (menu.regions, "r"),
        (menu.table, "w.csv"),
        (menu.training, ""),
    ):
        export(qtbot, menu, action, answer, out / name)
        assert str(out / name) in panel.message.text()
    report = (out / "r.html").read_text("utf-8")
    assert all(text in report for text in ("junk &lt;i&gt;", "250 µm", "30 in 100", "confirmed"))
    first = json.loads((out / "r.geojson").read_text())["features"][0]
    assert first["properties"]["name"] == "Region 1, confirmed"
    assert [row["review_verdict"] for row in read_csv(out / "w.csv")] == ["tumour", *[""] * 4]
    (training,) = out.glob("reviews-*")
    assert [(row.slide, row.label) for row in read_labels(training / "labels.csv")] == [
        ("a-tumour.tiff", "tumour")
    ]
    assert (training / "annotations" / "a-tumour.geojson").is_file()


@pytest.mark.one_binding
@pytest.mark.usefixtures("opened")
def test_a_slide_without_a_scale_asks_for_one_and_a_broken_one_says_why(
    qtbot, viewer, panel, folder
):
    choose(panel.card.alpha, "30 in")
    choose(panel.worklist.filter, "No result")
    press(panel, "J")
    assert (panel.slide.name.text(), panel.review.note.toPlainText()) == ("d-<b>bare", "")
    assert (panel.slide.prompt.isVisible(), panel.error.isVisible()) == (True, False)
    qtbot.keyClicks(panel.slide.scale, "0,5\r")
    settle(qtbot, panel)
    assert "at most 30 in 100" in panel.card.promise.text()
    assert [str(layer.units[0]) for layer in viewer.layers] == ["micrometer"] * 2
    panel.review.note.setPlainText("typed just before leaving")
    click(panel.slide.next)
    assert "e-broken.svs: not in a known slide format" in panel.error.text()
    assert (shown(viewer), panel.review.note.toPlainText()) == ([], "")
    bare = review_of(folder / "d-<b>bare.tiff").review
    assert (bare.mpp, bare.note) == (0.5, "typed just before leaving")


@pytest.mark.one_binding
def test_the_next_day_starts_where_she_stopped(qtbot, viewer, reviewed, model_file):
    choose(reviewed.card.alpha, "30 in")
    viewer.window.remove_dock_widget(reviewed)
    viewer.layers.clear()
    panel = open_panel(qtbot, viewer)
    started = []
    panel.session.background.progressed.connect(lambda *step: started.append(step))
    qtbot.waitUntil(lambda: len(panel.session.worklist.entries) == 5)
    settle(qtbot, panel)
    assert (panel.form.model_file, started) == (model_file, [])
    assert panel.worklist.counts.text() == "3 of 5 analysed, 1 reviewed"
    assert (shown(viewer)[0], panel.review.note.toPlainText()) == ("a-tumour", "junk <i>")
    assert panel.review.verdicts["tumour"].isChecked()
    assert panel.card.alpha.currentText() == "30 in 100"
