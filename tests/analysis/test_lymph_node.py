"""The included model: what it is, what it says of real tissue, and how it gains its promises."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score
from support import read_csv, slide_pixels, ufcmil, ufcmil_train, write_tiff

import napari_ufcmil
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.model.included import model_path

FILE = model_path(Path("lymph-node"))
MPP, SIDE = 0.972, 4


def test_it_is_small_and_credited_and_a_file_of_its_name_comes_first(tmp_path, monkeypatch):
    card, _ = MODEL_FORMAT.read(FILE)
    assert FILE.stat().st_size <= 3e6
    assert (card.classes.names, card.calibration) == (("normal", "tumour"), None)
    assert all(name in card.credit for name in ("PatchCamelyon", "Patoloji Atlası"))
    assert card.lymph_nodes
    assert card.pipeline.encoder.repository is None
    monkeypatch.chdir(tmp_path)
    Path("lymph-node").touch()
    assert model_path(Path("lymph-node")) == Path("lymph-node")


def test_it_gives_maps_but_no_verdict_and_marks_nothing(tmp_path):
    slide = write_tiff(tmp_path / "s.tiff", slide_pixels("tumour"))
    assert ufcmil("predict", slide, "--model", "lymph-node", "--out", tmp_path) == 0
    (row,) = read_csv(tmp_path / "predictions.csv")
    assert (row["verdict"], row["alpha"], row["unfamiliar"]) == ("not calibrated", "", "True")
    patches = read_csv(tmp_path / "s" / "patches.csv")
    assert {each["level"] for each in patches} == {"0", "1", "2"}
    assert {each["flagged"] + each["cannot_rule_out"] for each in patches} == {""}
    report = (tmp_path / "s" / "report.html").read_text("utf-8")
    assert all(words in report for words in ("First look", "PatchCamelyon", "promises nothing"))


def test_skin_is_warned_of_though_its_collagen_is_familiar(public_data):
    skin = public_data / "slides" / "CMU-1-Small-Region.svs"
    result = napari_ufcmil.Model("lymph-node").analyse(skin)
    assert 0.05 < np.nanmean(result.map("unfamiliar")[0]) < 0.5
    assert "is unlike" in " ".join(result.warnings)


@pytest.fixture(scope="module")
def nodes(public_data, tmp_path_factory):
    """20 small mosaics of real patches. Every other one has tumour in its top two rows."""
    folder, random = tmp_path_factory.mktemp("nodes"), np.random.default_rng(0)
    rows = ["slide_id,patient_id,label"]
    for part in ("slides", "masks"):
        (folder / part).mkdir()
    with zipfile.ZipFile(public_data / "pcam" / "valid.zip") as archive:
        normal, tumour = (
            [name for name in archive.namelist() if name.startswith(kind) and name.endswith("jpg")]
            for kind in ("normal", "tumour")
        )
        for n in range(20):
            lesion = np.arange(SIDE**2) < 2 * SIDE * (n % 2)
            names = [random.choice(tumour if each else normal) for each in lesion]
            pixels = np.array([Image.open(io.BytesIO(archive.read(name))) for name in names])
            whole = pixels.reshape(SIDE, SIDE, 96, 96, 3).swapaxes(1, 2).reshape(SIDE * 96, -1, 3)
            write_tiff(folder / "slides" / f"{n}.tiff", whole, MPP)
            if n % 2:
                Image.fromarray(lesion.reshape(SIDE, SIDE).repeat(96, 0).repeat(96, 1)).convert(
                    "L"
                ).point(lambda v: v // 255).save(folder / "masks" / f"{n}.png")
            rows.append(f"{n},{n},{'tumour' if n % 2 else 'normal'}")
    (folder / "labels.csv").write_text("\n".join(rows[:-2]))
    return folder


def test_it_finds_tumour_in_nodes_at_any_usual_scale(nodes, tmp_path):
    model, slide = napari_ufcmil.Model("lymph-node"), nodes / "slides" / "1.tiff"
    grids = [model.analyse(nodes / "slides" / f"{n}.tiff").map("probability")[0] for n in (1, 3, 5)]
    truth = np.indices((3, SIDE, SIDE))[1] < 2
    assert roc_auc_score(truth.ravel(), np.nan_to_num(grids).ravel()) > 0.9
    for mpp in (0.243, 0.486):
        finer = np.asarray(Image.open(slide).resize([round(SIDE * 96 * MPP / mpp)] * 2))
        grid, _ = model.analyse(write_tiff(tmp_path / f"{mpp}.tiff", finer, mpp)).map("probability")
        assert np.nanmean(np.abs(grid[:SIDE, :SIDE] - grids[0])) < 0.1


def test_calibrating_it_on_a_labs_slides_gives_verdicts_flags_and_promises(nodes, tmp_path):
    before = FILE.read_bytes()
    labelled = ["--labels", nodes / "labels.csv", "--slides", nodes / "slides"]
    how = ["--masks", nodes / "masks", "--alpha", 0.2, "--out", tmp_path]
    assert ufcmil_train("calibrate", "--model", "lymph-node", *labelled, *how) == 0
    assert FILE.read_bytes() == before
    new = [nodes / "slides" / f"{n}.tiff" for n in (18, 19)]
    assert ufcmil("predict", *new, "--model", tmp_path / "model.ufcmil", "--out", tmp_path) == 0
    normal, tumour = read_csv(tmp_path / "predictions.csv")
    assert (normal["verdict"] != "tumour", tumour["verdict"]) == (True, "tumour")
    result = napari_ufcmil.load_result(tmp_path / "19")
    assert "at most 20 in 100" in result.promise
    assert np.nansum(result.map("flagged")[0][:2]) > 0
    assert "False" in {row["cannot_rule_out"] for row in read_csv(tmp_path / "18" / "patches.csv")}
