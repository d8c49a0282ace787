"""The worklist without a window: order, stored results and exports."""

import base64
import io
import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import openslide
import pytest
import safetensors.numpy
import tifffile
from PIL import Image
from shapely import box
from support import (
    TILING,
    hand_made_result,
    read_csv,
    review_of,
    slide_pixels,
    ufcmil,
    write_tiff,
)

from napari_ufcmil.base.errors import NoTissueError, UfcmilError
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.reports.cases.worklist_export import write_training_set, write_worklist
from napari_ufcmil.reports.slide_report import write_report
from napari_ufcmil.results import ruling
from napari_ufcmil.results.regions import Region
from napari_ufcmil.results.storage import RESULT_FORMAT, RESULT_NAME, load_result, write_result
from napari_ufcmil.results.warnings import ResultWarning, WarningKind
from napari_ufcmil.reviews.entry import Entry, EntryState, Lookup
from napari_ufcmil.reviews.lazy_result import LazyResult
from napari_ufcmil.reviews.review import Review
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.worklist.blind_read import Disclosure
from napari_ufcmil.worklist.result_lookup import look_up, save_result
from napari_ufcmil.worklist.worklist import ChosenModel, Worklist, entries_in
from ufcmil_train.cohort.annotations.folder import store_annotations
from ufcmil_train.cohort.label_table.classes import classes_of
from ufcmil_train.cohort.label_table.matching import match_slides
from ufcmil_train.cohort.label_table.rows import read_labels
from ufcmil_train.cohort.options import AnnotationOptions

CLASSES = Classes(("normal", "tumour"), 0)
LESION = np.array([[0.1, 0.9]])


@pytest.fixture
def worklist(tmp_path):
    worklist = Worklist()
    for name, slide_p in {"sure": 0.99, "fair": 0.2, "near": 0.58, "toss-up": 0.5}.items():
        worklist.take(worklist.add(tmp_path / f"{name}.svs"), hand_made_result(LESION, slide_p))
    worklist.add(tmp_path / "waits.svs")
    worklist.add(tmp_path / "glass.svs").fail(NoTissueError("no tissue"))
    return worklist


def looked_up(entry, model_sha256):
    entry.apply_lookup(look_up(entry, model_sha256))
    return entry


def names(entries):
    return [entry.name for entry in entries]


def listed(disclosure):
    return names(slide for _, slides in disclosure.rows() for slide in slides)


def test_doubtful_slides_come_first(worklist):
    disclosure = Disclosure(worklist)
    assert listed(disclosure) == ["toss-up", "near", "glass", "fair", "sure", "waits"]
    disclosure.order = "Positive first"
    assert listed(disclosure)[:4] == ["sure", "near", "toss-up", "fair"]


def test_filters_keep_the_open_slide_and_next_goes_round(worklist):
    disclosure = Disclosure(worklist)
    disclosure.filter, worklist.current = "Needs review", worklist.entries[0]
    assert listed(disclosure) == ["toss-up", "near", "sure"]
    assert names(disclosure.neighbour(step) for step in (1, -1)) == ["toss-up", "near"]
    disclosure.search = "EAR"
    assert listed(disclosure) == ["near", "sure"]


def test_the_open_slide_is_analysed_first(worklist, tmp_path):
    late = worklist.add(tmp_path / "late.svs")
    assert worklist.first(worklist.needs_analysis).name == "waits"
    worklist.current = late
    assert worklist.first(worklist.needs_analysis) is late


def test_alpha_applies_to_all_of_a_models_slides_and_to_later_ones(worklist):
    worklist.set_alpha(0.1, "0" * 64)  # four patients cannot support it
    worklist.set_alpha(0.4, "another model")
    assert {entry.scores.first_alpha for entry in worklist.entries[:4]} == {None}
    worklist.set_alpha(0.4, "0" * 64)
    worklist.take(worklist.entries[4], hand_made_result(LESION))
    assert {entry.result.load().calibration.alpha for entry in worklist.entries[:5]} == {0.4}


def test_alpha_reaches_a_result_that_is_found_later(worklist):
    worklist.set_alpha(0.4, "0" * 64)
    late = worklist.entries[4]
    late.apply_lookup(Lookup(LazyResult.of(hand_made_result(LESION))))
    worklist.apply_alpha(late)
    assert (late.scores.calibration.alpha, late.state) == (0.4, EntryState.UNSAVED)


def test_an_entry_goes_through_its_states(tmp_path):
    entry = Entry(tmp_path / "a.svs")
    for step, state in (
        (entry.retry, EntryState.NEW),
        (lambda: entry.apply_lookup(Lookup()), EntryState.WAITING),
        (lambda: entry.fail(NoTissueError("glass")), EntryState.FAILED),
        (entry.retry, EntryState.WAITING),
        (lambda: entry.take(hand_made_result(LESION)), EntryState.UNSAVED),
        (lambda: entry.saved(entry.result, tmp_path), EntryState.ANALYSED),
        (lambda: entry.set_alpha(0.4), EntryState.UNSAVED),
        (lambda: entry.saved(replace(entry.result), tmp_path), EntryState.UNSAVED),  # a stale save
        (lambda: entry.not_saved(UfcmilError("disk full")), EntryState.ANALYSED),
        (entry.reset_for_new_model, EntryState.NEW),
    ):
        step()
        assert entry.state == state


def test_any_change_to_an_entry_but_its_thumbnail_renews_its_case(worklist):
    before, entry = worklist.cases()[0], worklist.entries[0]
    assert before.answer
    entry.thumbnail = np.zeros((1, 1, 3))
    assert worklist.cases()[0] is before
    entry.stored = None
    assert worklist.cases()[0].answer is None


def test_slides_that_share_an_id_are_told_apart(tmp_path):
    worklist = Worklist()
    for name in ("a.svs", "a.tiff", "x/b.svs", "y/b.svs", "c.1.svs", "c.1.svs"):
        worklist.add(tmp_path / name)
    assert names(worklist.entries) == ["a.svs", "a.tiff", "x/b.svs", "y/b.svs", "c.1"]


@pytest.fixture
def predicted(tmp_path, model_file):
    (tmp_path / "slides").mkdir()
    slide = write_tiff(tmp_path / "slides" / "a.tiff", slide_pixels("tumour", 50), None)
    options = ["--mpp", 0.5, "--model", model_file, "--out", tmp_path / "out"]
    assert ufcmil("predict", slide, *options) == 0
    return slide, tmp_path / "out" / "a"


def test_predicts_results_are_found_from_either_folder(predicted, tmp_path, monkeypatch):
    slide, folder = predicted
    for opened in (slide.parent, folder.parent, tmp_path):
        (entry,), _ = entries_in(opened)
        entry = looked_up(entry, None)
        assert (entry.path, entry.result.folder, entry.mpp) == (slide, folder, 0.5)
        # The later two must not need the note that `predict` leaves in the cache.
        monkeypatch.setenv("UFCMIL_CACHE", str(tmp_path / "empty"))


def test_a_result_of_another_file_scale_or_model_is_not_taken_for_this_one(predicted, model_file):
    slide, _ = predicted
    assert "made at 0.5 µm/px" in looked_up(Entry(slide, "a", mpp=0.25), None).notice
    worklist, entry = Worklist(), looked_up(Entry(slide, "a"), None)
    worklist.model = ChosenModel.read(model_file)
    assert not worklist.needs_analysis(entry)
    worklist.model = replace(worklist.model, sha256="other")
    assert worklist.needs_analysis(entry)
    write_tiff(slide, slide_pixels("normal"))
    entry = looked_up(Entry(slide, "a"), None)
    assert entry.result is None
    assert "made from another file" in entry.notice


def test_a_changed_alpha_reaches_every_file_of_a_result_folder(predicted):
    slide, folder = predicted
    changed = ruling.at_alpha(load_result(folder), 0.6)
    assert save_result(slide, LazyResult.of(changed, folder)) == folder
    assert load_result(folder).calibration.alpha == 0.6
    assert "at most 60 in 100" in (folder / "report.html").read_text("utf-8")
    assert [row["alpha"] for row in read_csv(folder.parent / "predictions.csv")] == ["0.6"]
    finest = [row for row in read_csv(folder / "patches.csv") if row["level"] == "2"]
    assert [row["look_here"] == "True" for row in finest] == ruling.marks(
        changed, "look_here"
    ).tolist()


def test_a_new_result_replaces_neither_predicts_nor_a_newer_releases(predicted):
    slide, folder = predicted
    before = (folder / RESULT_NAME).read_bytes()
    own = save_result(slide, LazyResult.of(ruling.at_alpha(load_result(folder), 0.6)))
    assert (own.parent.parent.name, (folder / RESULT_NAME).read_bytes()) == (
        "ufcmil-results",
        before,
    )
    replace(RESULT_FORMAT, version=99).write(
        own / RESULT_NAME, *RESULT_FORMAT.read(own / RESULT_NAME)
    )
    assert save_result(slide, LazyResult.of(load_result(folder))) != own
    with pytest.raises(UfcmilError, match="version 99"):
        load_result(own)


def test_each_model_keeps_its_own_result_and_the_slide_is_listed_once(predicted):
    slide, folder = predicted
    result = load_result(folder)
    for sha256 in ("a" * 64, "b" * 64):
        save_result(
            slide, LazyResult.of(replace(result, model=replace(result.model, sha256=sha256)))
        )
    assert looked_up(Entry(slide, "a"), "a" * 64).scores.model.sha256 == "a" * 64
    assert [entry.path for entry in entries_in(slide.with_name("ufcmil-results"))[0]] == [slide]


def test_a_chosen_result_of_another_file_does_not_hide_the_slides_own(predicted, tmp_path):
    slide, folder = predicted
    write_result(tmp_path / "wrong", hand_made_result(LESION))
    entry = looked_up(Entry(slide, "a", chosen=tmp_path / "wrong"), None)
    assert (entry.result.folder, entry.chosen) == (folder, None)
    assert "made from another file" in entry.notice


def test_a_scale_that_was_taken_back_does_not_return_with_its_result(predicted):
    slide, _ = predicted
    review_of(slide).update(lambda review: replace(review, own_scale=True))
    entry = looked_up(Entry(slide, "a"), None)
    assert (entry.result, entry.mpp, entry.error.status) == (None, None, "bad_scale")


def test_a_new_scan_of_the_same_name_inherits_nothing_but_a_touched_one_keeps_all(tmp_path):
    entry = reviewed(tmp_path, "a", Review("tumour"))
    entry.reset_if_file_changed()
    os.utime(entry.path, (1, 1))
    assert (entry.reset_if_file_changed(), entry.mpp, entry.review.verdict) == (True, 0.5, "tumour")
    write_tiff(entry.path, slide_pixels(seed=1))
    with pytest.raises(UfcmilError, match="no longer the file that was reviewed: a"):
        write_training_set(tmp_path, [entry])
    assert (entry.reset_if_file_changed(), entry.mpp, entry.review.verdict) == (True, None, None)


@pytest.mark.parametrize(
    ("other", "labels"), [("lesion", {"tumour"}), ("colitis", {"colitis", "tumour"})]
)
def test_verdicts_under_other_names_are_joined_or_else_pointed_out(tmp_path, other, labels):
    entries = [reviewed(tmp_path, name, Review("tumour")) for name in "abc"]
    for entry, name in zip(entries, ("tumour", "tumour", other), strict=True):
        entry.review_log.update(lambda _, name=name: Review(name, Classes(("normal", name), 0)))
    folder, notes = write_training_set(tmp_path, entries)
    assert {row["label"] for row in read_csv(folder / "labels.csv")} == labels
    assert notes[1].endswith("Check them: colitis, tumour.") == (len(labels) > 1)


def test_results_whose_slide_is_gone_are_listed_as_missing(predicted):
    slide, folder = predicted
    shutil.rmtree(slide.parent)
    (entry,), _ = entries_in(folder.parent)
    assert looked_up(entry, None).error.status == "missing"


def reviewed(folder, name, review):
    entry = Entry(write_tiff(folder / f"{name}.tiff", slide_pixels(), None), name, mpp=0.5)
    entry.read_review()
    entry.review_log.update(lambda _: replace(review, classes=CLASSES))
    return entry


def test_the_worklist_as_a_table(worklist, tmp_path):
    entry = reviewed(tmp_path, "x", Review("tumour", note="=1+1\nnext line"))
    write_worklist(tmp_path / "list.csv", [*worklist.entries, entry])
    rows = {row["slide_id"]: row for row in read_csv(tmp_path / "list.csv")}
    assert ",".join(rows["x"]) == (
        "slide_id,status,prediction,confidence,p_normal,p_tumour,prediction_set,verdict,unfamiliar,"
        "patches_encoded,alpha,note,rule,model,review_state,review_verdict,review_note,"
        "regions_confirmed,regions_rejected,patient_id,places,stain"
    )
    columns = ("status", "verdict", "p_tumour", "patches_encoded", "review_state")
    assert [rows["fair"][c] for c in columns] == ["ok", "normal", "0.2", "4", "not reviewed"]
    assert (rows["glass"]["status"], rows["waits"]["status"]) == ("no_tissue", "not_analysed")
    assert (rows["x"]["review_verdict"], rows["x"]["review_note"]) == ("tumour", "'=1+1\nnext line")


def test_exported_reviews_are_read_by_training(tmp_path):
    lesion, hole = Region(box(64, 32, 160, 96), ""), Region(box(64, 32, 96, 64), "")
    reviews = {
        "-007": Review("tumour", patient="p1").deciding(lesion.wkt, True).deciding(hole.wkt, False),
        "clean": Review("normal", patient="p2").deciding(lesion.wkt, False),
        "contradicts": Review("normal").deciding(lesion.wkt, True),
        "unsure": Review(unsure=True),
        "unread": Review(note="later"),
    }
    entries = [reviewed(tmp_path, *each) for each in reviews.items()]
    folder, notes = write_training_set(tmp_path, entries)
    assert [note.rpartition(" ")[2] for note in notes[1:]] == ["unsure.", "contradicts."]
    assert write_training_set(tmp_path, entries)[0] != folder

    table = folder / "labels.csv"
    rows = read_labels(table)
    assert classes_of(table, rows, None) == CLASSES
    slides = match_slides(table, rows, CLASSES, tmp_path, None)
    assert [(s.slide_id, s.patient_id, s.label, s.given_mpp, s.exhaustive) for s in slides] == [
        ("-007", "p1", 1, 0.5, False),
        ("clean", "p2", 0, 0.5, False),
    ]
    store = tmp_path / "store"
    store_annotations(
        slides, AnnotationOptions(folder / "annotations"), CLASSES, TILING, store, no_progress
    )
    (grid,) = store.rglob("*.safetensors")
    lesion_share = safetensors.numpy.load_file(grid)["lesion"]
    assert np.argwhere(lesion_share == 1).tolist() == [[1, 3], [1, 4], [2, 2], [2, 3], [2, 4]]


def test_a_missing_patient_stops_training_and_is_not_made_up(tmp_path):
    entries = [reviewed(tmp_path, name, Review("normal", patient=name[1:])) for name in ("a", "b1")]
    folder, notes = write_training_set(tmp_path, entries)
    assert "(1 missing)" in notes[-1]
    with pytest.raises(UfcmilError, match="row 2: the patient is missing"):
        read_labels(folder / "labels.csv")
    with pytest.raises(UfcmilError, match="No slide has a verdict"):
        write_training_set(tmp_path, [reviewed(tmp_path, "c", Review())])


def pictures_in(page):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))) for data in found]


def test_the_report_keeps_users_text_as_text_and_needs_no_other_file(tmp_path):
    attack = '"><script>x</script>'
    result = hand_made_result(LESION, names=("normal", attack))
    warning = ResultWarning(WarningKind.OTHER, text=attack)
    review = Review(attack, note=attack, rulers=((0, 0, 300, 400),))
    with open_slide(write_tiff(tmp_path / "a&b.tiff", slide_pixels())) as slide:
        write_report(tmp_path / "r.html", slide, replace(result, warnings=(warning,)), review)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:)|url\(', page)
    for text in (
        "a&amp;b",
        "Positive: &#34;&gt;",
        "20 in 100",
        "250 µm",
        "model.ufcmil (00000000)",
    ):
        assert text in page
    assert len(pictures_in(page)) == 2 + 3 + 1


def test_no_export_holds_the_label_or_the_macro_image(tmp_path, model_file):
    pixels, green = slide_pixels("tumour"), np.full((192, 256, 3), (0, 255, 0), np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.svs") as writer:
        options = {"photometric": "rgb", "metadata": None}
        text = "Aperio Image Library\n512x384|MPP = 0.5|Patient = SECRET"
        writer.write(pixels, tile=(128, 128), description=text, **options)
        writer.write(pixels[::4, ::4], description="Aperio Image Library\nthumbnail", **options)
        for kind, name in ((1, "label"), (9, "macro")):
            writer.write(green, subfiletype=kind, description=f"Aperio\n{name} 256x192", **options)
    assert set(openslide.OpenSlide(tmp_path / "a.svs").associated_images) > {"label", "macro"}
    out = tmp_path / "out"
    assert ufcmil("predict", tmp_path / "a.svs", "--model", model_file, "--out", out) == 0
    files = {path.name: path.read_bytes() for path in out.rglob("*.*")}
    assert set(files) == {
        "deposits.csv",
        "predictions.csv",
        "patches.csv",
        "regions.geojson",
        "report.html",
        RESULT_NAME,
    }
    assert not any(b"SECRET" in content for content in files.values())
    pictures = pictures_in(files["report.html"].decode())
    assert len(pictures) >= 6
    assert not any((np.abs(each - np.array((0, 255, 0))).sum(-1) < 90).any() for each in pictures)
    assert json.loads(files["regions.geojson"])["features"][0]["properties"]["name"] == "Region 1"


def test_predict_warns_of_grey_tissue_that_it_did_not_assess(tmp_path, model_file):
    pixels = np.concatenate([slide_pixels(), np.full((384, 512, 3), 150, np.uint8)], 1)
    slides = [
        write_tiff(tmp_path / "a.tiff", pixels),
        write_tiff(tmp_path / "b.tiff", pixels[:, :512]),
    ]
    assert ufcmil("predict", *slides, "--model", model_file, "--out", tmp_path) == 0
    notes = [row["note"] for row in read_csv(tmp_path / "predictions.csv")]
    assert ["About 0.049 mm² that is not blank" in note for note in notes] == [True, False]
    assert "was not assessed. It may be" in (tmp_path / "a" / "report.html").read_text("utf-8")
