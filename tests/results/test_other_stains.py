"""A model of H&E leaves out other stains: in `predict`, in a case, in the audit and in signing."""

from dataclasses import replace

import pytest
import tifffile
from support import (
    CLASSES,
    immunostain_pixels,
    read_csv,
    review_of,
    ufcmil,
    write_tiff,
    write_with_result,
)

import napari_ufcmil
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.reports.cases import signing
from napari_ufcmil.reports.cases.worklist_export import write_worklist
from napari_ufcmil.results.storage import load_result, write_result
from napari_ufcmil.reviews.cases.audit import audit
from napari_ufcmil.worklist import result_lookup
from napari_ufcmil.worklist.result_lookup import look_up
from napari_ufcmil.worklist.worklist import Worklist, entries_in


@pytest.fixture
def folder(tmp_path, cohort, trained, monkeypatch):
    """A surely negative H&E, `he`, and an immunostain, `ck`."""
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    (folder := tmp_path / "slides").mkdir()
    rows = read_csv(trained / "splits.csv")
    ids = [
        e["slide_id"] for e in rows if e["split"] == "calibration" and int(e["slide_id"]) % 2 == 0
    ]
    write_tiff(folder / "he.tiff", tifffile.imread(cohort / f"slides/{ids[-1]}.tiff"), software="x")
    write_tiff(folder / "ck.tiff", immunostain_pixels())
    return folder


@pytest.fixture
def predict(tmp_path, model_file):
    def predict(slides, table, *options, model=model_file):
        (cases := tmp_path / "table.csv").write_text(table.replace(" ", "\n"))
        given = ("--model", model, "--out", out := tmp_path / "out", "--cases", cases, *options)
        assert ufcmil("predict", slides, *given) == 0
        rows = {row["slide_id"]: row for row in read_csv(out / "predictions.csv")}
        return rows, read_csv(out / "cases.csv")

    return predict


def facts(case):
    return tuple(case[e] for e in ("verdict", "slides", "slides_without_result", "other_stains"))


BOTH = "slide,patient he,p ck,p"


def test_an_immunostain_neither_counts_nor_holds_its_case_back(predict, folder, tmp_path):
    rows, (case,) = predict(folder, BOTH)
    assert {key for key, cell in rows["ck"].items() if cell} == {"slide_id", "status", "note"}
    assert (rows["ck"]["status"], rows["he"]["status"]) == ("other_stain", "ok")
    assert not (tmp_path / "out/ck").exists()
    assert facts(case) == ("normal", "1", "0", "ck")
    # It stays known to a later run, as does a stain that the table lists before it is scanned.
    _, (case,) = predict(folder / "he.tiff", "slide,patient,stain he,p, ck,p,NA late,p,PAS")
    assert facts(case) == ("normal", "1", "0", "ck;late")


def test_a_case_of_other_stains_alone_has_no_verdict(predict, folder):
    _, (case,) = predict(folder / "ck.tiff", "slide,patient ck,p")
    assert (*facts(case), case["prediction_set"]) == ("", "0", "0", "ck", "")


def test_the_option_and_the_table_correct_the_colours(predict, folder, tmp_path):
    rows, (case,) = predict(folder, "slide,patient,stain he,p,CK7 ck,p,", "--stain", "he")
    assert (rows["he"]["status"], rows["ck"]["status"]) == ("other_stain", "ok")
    assert "colours are unusual for H&E" in rows["ck"]["note"]
    assert (case["slide_ids"], case["verdict"] == "normal") == ("ck", False)
    # The viewer shows what was scored on the user's word.
    (entry,), _ = entries_in(tmp_path / "out")
    entry.apply_lookup(look_up(entry, None))
    assert (entry.stain, entry.result is not None) == ("", True)


def test_a_result_that_an_earlier_release_gave_it_opens_and_does_not_count(
    predict, folder, tmp_path
):
    predict(folder / "ck.tiff", BOTH, "--stain", "he")
    write_result(earlier := tmp_path / "out/ck", replace(load_result(earlier), warnings=()))
    _, (case,) = predict(folder / "he.tiff", BOTH)
    assert facts(case) == ("normal", "1", "0", "ck")
    assert set(napari_ufcmil.load_result(earlier).probabilities) == {"normal", "tumour"}


def test_a_model_of_any_stain_scores_it(predict, folder, model_file, tmp_path):
    card, arrays = MODEL_FORMAT.read(model_file)
    MODEL_FORMAT.write(other := tmp_path / "any.ufcmil", replace(card, h_and_e=False), arrays)
    rows, (case,) = predict(folder, "slide,patient,stain he,p, ck,p,CK7", model=other)
    assert (rows["ck"]["status"], case["slides"], case["other_stains"]) == ("ok", "2", "")


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """Opens one case of a negative and a positive result, by a model of H&E, for a reader."""
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    for name, p in {"a": 0.1, "b": 0.9}.items():
        write_with_result(tmp_path / f"{name}.tiff", p)
        result = load_result(tmp_path / name)
        write_result(tmp_path / name, replace(result, card=replace(result.card, h_and_e=True)))

    def listed(stain="", reader="Ana"):
        table = f"slide,patient,stain,block\na,p,,A1\nb,p,{stain},A1"
        (tmp_path / "t.csv").write_text(table)
        worklist = Worklist()
        worklist.reader = reader
        worklist.replace(entries_in(tmp_path)[0], tmp_path)
        worklist.group_by(tmp_path / "t.csv")
        for entry in worklist.entries:
            entry.apply_lookup(look_up(entry, None))
        worklist.unlisted = ()
        return worklist

    return listed


def say(slide, reader, **what):
    review_of(slide, reader).update(lambda review: replace(review, classes=CLASSES, **what))


def test_her_word_goes_before_a_colleagues_and_that_before_the_tables(listed, tmp_path):
    def seen(reader):
        (case,) = listed("PAS", reader).cases()
        return case.entries[1].stain, case.own.findings.slides[1].stain, case.slide_verdicts

    assert seen("Ana") == ("PAS", "PAS", ["normal", ""])
    say(tmp_path / "b.tiff", "Ben", stain="H&E")
    assert seen("Ana") == ("", "", ["normal", "tumour"])
    say(tmp_path / "b.tiff", "Ana", stain="Cytokeratin")
    assert (seen("Ana")[0], seen("Ben")[0]) == ("Cytokeratin", "")


def test_what_she_finds_on_an_immunostain_is_signed_and_not_audited(listed, tmp_path):
    say(tmp_path / "a.tiff", "Ana", verdict="normal")
    (case,) = listed("CK7").cases()
    assert (case.outcome, case.waiting, case.other_stains) == ("negative", 0, 1)
    with pytest.raises(UfcmilError, match="Not read: b"):
        signing.require_signable(case)
    say(tmp_path / "b.tiff", "Ana", verdict="tumour")
    (case,) = (worklist := listed("CK7")).cases()
    ((rate,),) = (each.rates for each in audit([case]).each)
    assert (case.own.diagnosis, rate.group.name, rate.errors) == ("tumour", "truly “normal”", 0)
    assert "It does not score 1 slide of another stain." in signing.opinion_of(case).basis
    write_worklist(tmp_path / "list.csv", worklist.entries)
    cells = [(row["status"], row["stain"]) for row in read_csv(tmp_path / "list.csv")]
    assert cells == [("ok", "H&E"), ("other_stain", "CK7")]

    signing.sign_out(case, "")
    say(tmp_path / "b.tiff", "Ben", stain="H&E", block="B7")
    (case,) = listed("PAS").cases()
    assert [(e.block, e.stain) for e in case.own.signed.slides] == [("A1", ""), ("A1", "CK7")]


def test_the_colours_of_a_scored_slide_are_not_read_again(predict, folder, monkeypatch):
    predict(folder, BOTH)
    read = []
    monkeypatch.setattr(result_lookup, "recognise_stain", lambda e: read.append(e.path.stem))
    worklist = Worklist()
    worklist.replace(*entries_in(folder)[:1], folder)
    found = {each.name: look_up(each, None).result for each in worklist.entries}
    assert (found["he"] is not None, read) == (True, ["ck"])
