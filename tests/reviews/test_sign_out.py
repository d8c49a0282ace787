"""A signed report is frozen, and a later change is an amendment."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import CLASSES, read_csv, review_of, ufcmil, write_with_result

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.legacy.review_format import sign_out_digest
from napari_ufcmil.model.included import LYMPH_NODE, model_path
from napari_ufcmil.reports.cases import signing
from napari_ufcmil.reports.wording.findings import lead_of
from napari_ufcmil.reviews.marks.findings import Deposit
from napari_ufcmil.reviews.review import Review
from napari_ufcmil.reviews.sign_out import SignOut
from napari_ufcmil.worklist.reviewed_folder import load_reviewed_folder

REVERSED = "from “Positive for tumour” to “Negative for tumour”"
LATER = "<h2>Not part of the signed report"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Ana's case of two slides, with a focus of 0.77 mm and a plain ruler on the first."""
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    (folder := tmp_path / "slides").mkdir()
    for name, p in (("a", 0.9), ("b", 0.1)):
        write_with_result(folder / f"{name}.tiff", p)
        edit(folder, name, verdict="normal", classes=CLASSES, patient="p")
    edit(
        folder,
        "a",
        verdict="tumour",
        rulers=((0, 0, 1800, 0),),
        deposits=(Deposit((0, 0, 1540, 0)),),
    )
    return folder


def edit(folder, name, reader="Ana", **said):
    review_of(folder / f"{name}.tiff", reader).update(lambda review: replace(review, **said))


def case_of(folder, patient="p", reader="Ana"):
    cases = load_reviewed_folder(folder, None, None, None, reader, no_progress).worklist.cases()
    return next(case for case in cases if case.patient == patient)


def sign(folder, comment=""):
    signing.require_signable(case := case_of(folder))
    signing.sign_out(case, comment)
    case.entries[0].store.saver.flush()


def report(folder, name="p"):
    out = folder.with_name("out")
    assert ufcmil("reviews", folder, "--out", out) == 0
    return (out / "reports" / f"{name}.html").read_text("utf-8")


def signed_part(html):
    return html.partition(LATER)[0].partition("</body>")[0].strip()


def test_nothing_that_a_colleague_or_a_model_does_changes_a_signed_report(folder):
    sign(folder)
    before = signed_part(report(folder))
    assert ("largest focus 0.77 mm" in before, "Signed out" in before) == (True, True)
    edit(folder, "a", "Bo", mpp=0.125, verdict="normal", classes=CLASSES)
    write_with_result(folder / "b.tiff", 0.9)
    assert signed_part(after := report(folder)) == before
    assert "a is “Negative for tumour”; a is read at 0.125 µm/px" in after.partition(LATER)[2]
    assert (case_of(folder).own.sign_out_state, case_of(folder).entries[0].scale) == (
        "signed out",
        0.5,
    )
    rows = read_csv(folder.with_name("out") / "case_reviews.csv")
    assert (rows[0]["reader"], rows[0]["largest_focus_mm"]) == ("Ana", "0.77")


def test_renaming_or_moving_a_slide_changes_no_signed_report(folder):
    sign(folder)
    before = signed_part(report(folder))
    (folder / "done").mkdir()
    (folder / "a.tiff").rename(folder / "done" / "z.tiff")
    assert signed_part(report(folder)) == before


@pytest.mark.parametrize(
    ("said", "change"),
    [
        ({"verdict": "normal"}, f"the diagnosis of a changed {REVERSED}"),
        ({"mpp": 0.25}, "the measurements of a changed from “900 µm” to “450 µm”"),
        ({"deposits": ()}, "a deposit of a changed from “0.77 mm” to none"),
        ({"stain": "Cytokeratin"}, "the stain of a changed from “H&amp;E” to “Cytokeratin”"),
        ({"rulers": ()}, "the measurements of a changed from “900 µm” to none"),
        ({"note": "second look"}, "the note of a changed from none to “second look”"),
        ({"pictures": ((0, 0, 64, 64),)}, "other pictures of a were chosen"),
    ],
)
def test_a_later_change_is_reported_only_once_an_amendment_is_signed(folder, said, change):
    sign(folder, "First")
    edit(folder, "a", **said)
    html, signed = report(folder), "1 of 2 slides positive; largest focus 0.77 mm"
    assert (signed in html, f"not yet signed: {change}" in html) == (True, True)
    assert case_of(folder).own.sign_out_state == "changed since sign-out"
    sign(folder, "First")
    html = report(folder)
    assert ("Amended" in html, change in html, "not yet signed" in html) == (True, True, False)
    assert f"(Positive for tumour; {signed}; “First”)" in html
    assert read_csv(folder.with_name("out") / "case_reviews.csv")[0]["amendments"] == "1"


@pytest.mark.parametrize(
    ("on_he", "counted", "positive"),
    [
        ("tumour", "1 of 1 H&amp;E slide positive; also seen on 1 slide of another stain", "1"),
        ("normal", "0 of 1 H&amp;E slide positive; seen only on 1 slide of another stain", "0"),
    ],
)
def test_another_stain_is_not_counted_among_the_slides(folder, on_he, counted, positive):
    edit(folder, "a", stain="Cytokeratin")
    edit(folder, "b", verdict=on_he)
    sign(folder)
    assert f"{counted}; largest focus 0.77 mm" in report(folder)
    (row,) = read_csv(folder.with_name("out") / "case_reviews.csv")
    wanted = ("verdict", "slides", "positive_slides", "slide_ids", "other_stains")
    assert [row[name] for name in wanted] == ["tumour", "1", positive, "b", "a"]
    edit(folder, "b", stain="PAS")
    assert case_of(folder).own.counts[0].endswith("of 2 slides positive")


def test_a_missing_stain_is_not_counted_among_the_slides_either(folder):
    table, out = folder.with_name("t.csv"), folder.with_name("out")
    table.write_text("slide,patient,stain\na,p,\nb,p,\nc,p,\nck,p,CK7")
    assert ufcmil("reviews", folder, "--cases", table, "--out", out) == 0
    (row,) = read_csv(out / "case_reviews.csv")
    assert (row["slides"], row["slide_ids"], row["other_stains"]) == ("3", "a;b;c", "ck")


def test_a_report_without_nodes_keeps_the_words_of_the_button_that_was_pressed(folder):
    assert "carcinoma" not in report(folder)
    given = (folder, None, None, model_path(Path(LYMPH_NODE)), "Ana", no_progress)
    (case,) = load_reviewed_folder(*given).worklist.cases()
    signing.sign_out(case, "")
    case.entries[0].store.saver.flush()
    html = report(folder)
    assert (html.count("Positive for carcinoma"), "for tumour" in html) == (2, False)


def test_a_report_of_an_earlier_release_keeps_its_words_under_any_model_or_stain(folder):
    own, then = case_of(folder).own, Review("tumour", CLASSES)
    covers = sign_out_digest("p", [(each.digest, "tumour", "", []) for each in own.slides])
    now = replace(then, legacy=then, sign_outs=(SignOut("2026-01-01T12:00:00+00:00", covers),))
    signed = replace(own, reviews=(now, replace(now, stain="CK7")), of_nodes=True).signed
    assert lead_of(signed.findings) == ("Positive for tumour", "2 of 2 slides positive.")


def test_a_slide_that_leaves_its_case_takes_no_report_with_it(folder):
    sign(folder)
    edit(folder, "a", patient="q")
    assert case_of(folder).own.unsigned_changes == ["a is no longer in the case"]
    assert case_of(folder, "q").own.sign_out_state == "not signed out"
    assert "Case p" not in report(folder, "q")


def test_a_diagnosis_that_was_given_two_ways_cannot_be_signed(folder):
    windows = [review_of(folder / "b.tiff", "Ana") for _ in range(2)]
    windows[0].update(lambda review: review.answering("tumour"))
    windows[1].update(lambda review: review.answering("unsure"))
    with pytest.raises(UfcmilError, match="two windows gave differently for b"):
        sign(folder)


def test_a_released_sign_out_is_frozen_too(folder, tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "formats" / "v13", tmp_path / "old")
    log = review_of(old / "slide.png", "A reader")
    log.update(lambda review: replace(review, verdict="normal", rulers=()))
    html = report(old, "007")
    assert ("<td>50 µm</td>" in html, "largest focus" in html) == (True, False)
    assert f"not yet signed: the diagnosis of slide changed {REVERSED}" in html
