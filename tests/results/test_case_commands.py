"""Cases from the commands: `predict --cases`, and `ufcmil reviews` with its audit and reports."""

import base64
import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import (
    CLASSES,
    LESION_BOX,
    LESION_COLOURS,
    read_csv,
    review_of,
    slide_pixels,
    ufcmil,
    write_aperio,
    write_tiff,
    write_with_result,
)

import napari_ufcmil
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.files import file_sha256
from napari_ufcmil.reviews.marks.findings import Deposit
from napari_ufcmil.worklist.worklist import Worklist, entries_in

MARKUP = '=<script>#eval("1") ../$x$'


def said(slide, reader, verdict, sighted=False, consensus=False, **more):
    file = review_of(slide, reader, consensus)
    if sighted:
        file.note_sighting()
    file.update(lambda review: replace(review, verdict=verdict, classes=CLASSES, **more))


def table(path, **patients):
    rows = (f"{slide},{name}" for name, slides in patients.items() for slide in slides)
    path.write_text("\n".join(["slide_id,patient_id", *rows]))
    return path


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    (tmp_path / "slides").mkdir()
    return tmp_path / "slides"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def columns(path, *names):
    return [tuple(row[name] for name in names) for row in read_csv(path)]


@pytest.fixture
def put(folder, cohort, trained):
    """Write a new file with the pixels of a slide that set the thresholds, and lies within them."""
    splits = columns(trained / "splits.csv", "slide_id", "split")
    known = {int(name) % 2: name for name, split in splits if split == "calibration"}

    def put(name, tumour=False):
        pixels = tifffile.imread(cohort / "slides" / f"{known[tumour]}.tiff")
        return write_tiff(folder / f"{name}.tiff", pixels, software=name)

    return put


def test_predict_writes_a_row_for_each_case(folder, out, put, model_file, tmp_path):
    for name in "abcdeh":
        put(name, name in "bh")
    (folder / "f.tiff").write_text("no slide")
    patients = {"ill": "h", "007": "ab", "well": "c", "failed": "df", "gone": "eg"}
    cases = table(tmp_path / "t.csv", **patients)
    assert ufcmil("predict", folder, "--model", model_file, "--out", out, "--cases", cases) == 1
    verdicts = dict(columns(out / "predictions.csv", "slide_id", "verdict"))
    assert (verdicts["b"], verdicts["c"]) == ("tumour", "normal")
    wanted = ("patient_id", "slides", "verdict", "positive_slides", "slides_without_result")
    assert columns(out / "cases.csv", *wanted) == [
        ("ill", "1", "tumour", "1", "0"),
        ("007", "2", "needs review", "1", "0"),
        ("well", "1", "normal", "0", "0"),
        ("failed", "2", "needs review", "0", "1"),
        ("gone", "2", "needs review", "0", "1"),
    ]
    second = read_csv(out / "cases.csv")[1]
    assert float(second["largest_focus_mm"]) == pytest.approx(0.064 * 2**0.5, abs=0.025)
    assert "takes 5 more “normal” calibration patients" in second["promise"]
    assert "no slide is positive surely enough for a case of 2 slides" in second["note"]


@pytest.mark.parametrize(
    ("fate", "verdict", "note"),
    [
        ("kept", "normal", ""),
        ("replaced", "needs review", "b: The file has changed since it was analysed"),
        ("deleted", "needs review", "because the file is no longer where it was analysed"),
    ],
)
def test_an_earlier_result_counts_only_for_the_file_as_it_now_is(
    out, put, model_file, tmp_path, fate, verdict, note
):
    a, b, call = put("a"), put("b"), ("--model", model_file, "--out", out)
    assert ufcmil("predict", b, *call) == 0
    if fate != "kept":
        b.unlink()
    if fate == "replaced":
        put("b", tumour=True)
    assert ufcmil("predict", a, *call, "--cases", table(tmp_path / "t.csv", p="ab")) == 0
    (row,) = read_csv(out / "cases.csv")
    assert (row["verdict"], note in row["note"]) == (verdict, True)
    loaded = napari_ufcmil.load_result(out / "b").verdict
    assert loaded == ("needs review" if fate == "replaced" else "normal")


def test_a_table_that_is_open_in_excel_loses_no_row_and_holds_up_no_case(
    out, put, model_file, tmp_path, monkeypatch, capsys
):
    def replace_unless_open(source, target, really=Path.replace):
        if Path(target).name == "predictions.csv":
            raise PermissionError(13, "Permission denied")
        return really(source, target)

    call = ("--model", model_file, "--out", out, "--cases", table(tmp_path / "t.csv", p="ab"))
    assert ufcmil("predict", put("a"), *call) == 0
    monkeypatch.setattr(Path, "replace", replace_unless_open)
    assert ufcmil("predict", put("b"), *call) == 2
    assert re.search(r"predictions\.csv.*Excel.*predictions\.new\.csv", capsys.readouterr().err)
    assert columns(out / "cases.csv", "verdict", "slides_without_result") == [("normal", "0")]
    assert columns(out / "predictions.new.csv", "slide_id", "verdict") == [("b", "normal")]


def test_each_row_names_its_model(out, put, model_file, capsys):
    assert ufcmil("predict", put("a"), "--model", model_file, "--out", out) == 0
    assert ufcmil("predict", put("b"), "--model", "lymph-node", "--out", out) == 0
    (first,), (second,) = columns(out / "predictions.csv", "model")
    assert (file_sha256(model_file)[:8] in first, "lymph-node" in second) == (True, True)
    assert "rows that are not this model's: 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("slide_id,patient_id\na,1\na,2", "row 3: a is given to the patient 2, and in row 2 to 1"),
        ("slide_id,patient_id\nz,1", "none of its ids matches a slide"),
        ("slide_id,patient_id\na,", "row 2"),
        ("slide_id,label\na,tumour", "patient"),
    ],
)
def test_a_faulty_table_stops_before_any_slide(folder, out, model_file, capsys, text, cause):
    write_tiff(folder / "a.tiff", slide_pixels())
    (cases := folder / "t.csv").write_text(text)
    assert ufcmil("predict", folder, "--model", model_file, "--out", out, "--cases", cases) == 2
    assert re.search(rf"t\.csv.*{cause}", capsys.readouterr().err)
    assert not (out / "a").exists()


def test_a_table_groups_a_folder_for_all_readers_and_a_typed_id_goes_first(folder):
    def patients(reader):
        worklist = Worklist()
        worklist.reader = reader
        worklist.replace(entries_in(folder)[0])
        for entry in worklist.entries:
            entry.read_review()
        return worklist, [entry.patient for entry in worklist.entries]

    a, _, c = (write_tiff(folder / f"{n}.tiff", slide_pixels(seed=ord(n))) for n in "abc")
    patients("Ana")[0].group_by(table(folder / "t.csv", p="ab"))
    said(a, "Ana", None, patient="q")
    said(c, "Ana", None, patient="r")
    assert (patients("Ana")[1], patients("Bo")[1]) == (["q", "p", "r"], ["p", "p", "r"])

    stored = folder / "ufcmil-reviews" / "patients.json"
    stored.write_text(newer := json.dumps(json.loads(stored.read_text("utf-8")) | {"version": 99}))
    with pytest.raises(UfcmilError, match=r"patients\.json.*version 99"):
        patients("Bo")[0].group_by(folder / "t.csv")
    assert stored.read_text("utf-8") == newer


def test_reviews_lists_compares_and_audits_without_changing_the_folder(folder, out, tmp_path):
    model = {"a": 0.9, "b": 0.1, "c": 0.1, "d": 0.1, "e": 0.5, "f": 0.9}
    slides = {name: write_with_result(folder / f"{name}.tiff", p) for name, p in model.items()}
    names = {"t": "tumour", "n": "normal"}
    for name, ana, bo in zip(model, "tntnnt", "tnnnnt", strict=True):
        deposits = (Deposit((0, 0, 2800, 0)),) * (name == "a")
        said(slides[name], "Ana", names[ana], sighted=name == "f", deposits=deposits)
        said(slides[name], "Bo", names[bo], sighted=name == "f")
    said(slides["c"], "Bo", "tumour", consensus=True)
    cases = table(tmp_path / "t.csv", p1="ab", p2="c", p3="d", p4="e", p5="f")
    before = sorted((path, path.stat().st_mtime_ns) for path in folder.rglob("*"))
    assert ufcmil("reviews", folder, "--out", out, "--cases", cases, "--reader", "Ana") == 0
    assert sorted((path, path.stat().st_mtime_ns) for path in folder.rglob("*")) == before

    assert len(read_csv(out / "reviews.csv")) == 13
    wanted = ("reader", "verdict", "blind", "slides", "positive_slides", "largest_focus_mm")
    assert columns(out / "case_reviews.csv", *wanted)[0] == (
        "Ana",
        "tumour",
        "True",
        "2",
        "1",
        "1.4",
    )
    readers = read_csv(out / "agreement.csv")[0]
    assert list(readers.values())[:6] == ["Ana", "Bo", "slides", "6", "5", "5"]
    assert float(readers["kappa"]) == pytest.approx((5 / 6 - 1 / 2) / (1 / 2))
    wanted = ("slide_id", "by_Ana", "by_Bo", "model_verdict", "consensus")
    assert columns(out / "differences.csv", *wanted) == [
        ("c", "tumour", "normal", "normal", "tumour")
    ]
    # p5 was not read blind, and p2 counts by its first read.
    assert columns(out / "audit.csv", "group", "promised", "cases", "wrong", "needs_review") == [
        ("truly “normal”", "0.2", "2", "0", "1"),
        ("truly “tumour”", "0.2", "2", "1", "1"),
    ]
    report = (out / "reports" / "p1.html").read_text("utf-8")
    order = ("Diagnosis by Ana", "1 of 2 slides positive; largest focus 1.40 mm", "s opinion")
    assert sorted(order, key=report.index) == list(order)


@pytest.mark.parametrize("name", ["(model)", "Model", "(Consensus)"])
def test_no_reader_is_taken_for_the_model_or_the_consensus(folder, out, name):
    said(write_with_result(folder / "a.tiff", 0.1), name, "tumour")
    assert ufcmil("reviews", folder, "--out", out) == 0
    title = f"{name} (a reader)"
    assert columns(out / "agreement.csv", "first", "second", "agreed") == [(title, "(model)", "0")]
    assert columns(out / "differences.csv", f"by_{title}", "model_verdict") == [
        ("tumour", "normal")
    ]


def test_slides_of_one_name_in_like_folders_have_ids_of_their_own(folder, out):
    for n, name in enumerate(("p1/HE/1", "p2/HE/1", "p3/HE/1", "p2/CK/1", "p2/HE/2")):
        (path := folder / f"{name}.tif").parent.mkdir(parents=True, exist_ok=True)
        said(write_tiff(path, slide_pixels(seed=n)), "Ana", "normal")
    (folder / "p3/HE/1.tif").unlink()
    assert ufcmil("reviews", folder, "--out", out) == 0
    ids = [row["slide_id"] for row in read_csv(out / "reviews.csv")]
    assert ids == ["2", "CK/1.tif", "p1/HE/1.tif", "p2/HE/1.tif", "p3/HE/1.tif"]


def test_the_audit_warns_of_a_model_that_keeps_missing(folder, out, capsys):
    for n in range(6):
        said(write_with_result(folder / f"{n}.tiff", 0.1), "Ana", "tumour", patient=f"p{n}")
    assert ufcmil("reviews", folder, "--out", out) == 0
    assert columns(out / "audit.csv", "wrong", "warning") == [("6", "above promise")]
    warning = "wrong more often than the promised 20 in 100"
    assert warning in capsys.readouterr().err
    assert warning in (out / "reports" / "p0.html").read_text("utf-8")


def test_text_stays_text_in_names_tables_and_reports(folder, out):
    slide = write_tiff(folder / "a.tiff", slide_pixels())
    said(slide, MARKUP, "tumour", note=MARKUP, patient=MARKUP)
    assert ufcmil("reviews", folder, "--out", out) == 0
    html, pdf = sorted((out / "reports").iterdir())
    assert re.fullmatch(r"[\w.-]+\.pdf", pdf.name)
    assert (
        "<script" in html.read_text("utf-8"),
        html.read_text("utf-8").count("&lt;script") >= 3,
    ) == (
        False,
        True,
    )
    assert columns(out / "reviews.csv", "reader", "note", "patient_id") == [(f"'{MARKUP}",) * 3]


def test_a_report_has_the_slide_and_the_chosen_view_but_not_the_slides_label(folder, out):
    slide = write_aperio(folder / "a.svs", slide_pixels("tumour"))
    label = np.full((99, 99, 3), (0, 255, 0), np.uint8)
    tifffile.imwrite(slide, label, append=True, description="Aperio\nlabel 99x99", subfiletype=1)
    said(slide, "Ana", "tumour", pictures=(LESION_BOX,))
    assert ufcmil("reviews", folder, "--out", out) == 0
    shown = re.findall('base64,([^"]+)', (out / "reports" / "a.html").read_text("utf-8"))
    jpegs = [*map(base64.b64decode, shown)]
    whole, chosen = (np.asarray(Image.open(io.BytesIO(each))).astype(int) for each in jpegs)
    assert chosen.mean((0, 1)) == pytest.approx(LESION_COLOURS["tumour"], abs=3)
    assert (whole[..., 1] - whole[..., 0]).max() < 100  # nothing is green
    pdf = (out / "reports" / "a.pdf").read_bytes()
    assert [each in pdf for each in jpegs] == [True, True]
    assert len(re.findall(rb"/Subtype\s*/Image", pdf)) == 2


def test_released_reviews_and_those_of_slides_that_are_gone_are_listed(folder, out):
    shutil.copytree(Path(__file__).parents[1] / "formats/v1/reviewed", folder, dirs_exist_ok=True)
    said(folder / "slide.png", "Ana", "normal")
    said(gone := write_tiff(folder / "gone.tiff", slide_pixels()), "Bo", "normal")
    review_of(gone, "Cy").update(lambda review: replace(review, note="x"))
    gone.unlink()
    assert ufcmil("reviews", folder, "--out", out) == 0
    assert columns(out / "reviews.csv", "slide_id", "reader", "verdict", "slide_found") == [
        ("gone", "Bo", "normal", "False"),
        ("gone", "Cy", "", "False"),
        ("slide", "(unnamed)", "tumour", "True"),
        ("slide", "Ana", "normal", "True"),
    ]
