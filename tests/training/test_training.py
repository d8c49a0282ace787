import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import (
    FIT_ARGUMENTS,
    GLASS,
    extract_arguments,
    make_cohort,
    read_csv,
    slide_pixels,
    train_arguments,
    ufcmil,
    ufcmil_train,
    write_tiff,
)

from napari_ufcmil.features.store import BagKey, FeatureStore
from napari_ufcmil.model.model import load_model
from ufcmil_train.cohort.cohort import COHORT_FORMAT
from ufcmil_train.fitting.checkpoints import CheckpointFolder
from ufcmil_train.fitting.fit import fit_model
from ufcmil_train.fitting.inputs import FitInputs
from ufcmil_train.fitting.settings import TrainingSettings
from ufcmil_train.pipeline import run as steps


@pytest.fixture
def run_copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def small_cohort(tmp_path):
    return make_cohort(tmp_path, ["normal", "tumour"] * 5)


def test_a_run_learns_and_writes_its_three_files(trained):
    metrics = json.loads((trained / "metrics.json").read_text("utf-8"))
    assert (metrics["test"]["auc"], metrics["test"]["accuracy"]) == (1, 1)
    assert {"ece", "brier", "coverage", "r_at_10", "r_at_30"} <= set(metrics["test"])
    assert (metrics["alpha"], metrics["calibration_patients"]) == (0.2, {"normal": 4, "tumour": 4})
    splits = read_csv(trained / "splits.csv")
    assert list(splits[0]) == ["slide_id", "patient_id", "split"]
    assert [row["slide_id"] for row in splits] == [f"{n:03}" for n in range(32)]
    assert b"patient-" not in (trained / "model.ufcmil").read_bytes()


def test_the_steps_one_at_a_time_give_the_same_bytes(trained, cohort, tiny_weights, tmp_path):
    inputs = [*extract_arguments(cohort, tiny_weights), "--store", tmp_path / "fresh"]
    assert ufcmil_train("extract", *inputs, "--out", tmp_path) == 0
    for step in (["fit", *FIT_ARGUMENTS], ["calibrate"], ["evaluate"]):
        assert ufcmil_train(*step, "--out", tmp_path, "--device", "cpu") == 0
    for name in ("model.ufcmil", "metrics.json", "splits.csv"):
        assert (tmp_path / name).read_bytes() == (trained / name).read_bytes()


def test_calibration_scores_are_those_that_prediction_gives(trained, cohort, tmp_path):
    held_out = [
        r["slide_id"] for r in read_csv(trained / "splits.csv") if r["split"] == "calibration"
    ]
    normal = [name for name in held_out if int(name) % 2 == 0]
    slides = [cohort / "slides" / f"{name}.tiff" for name in normal]
    model = trained / "model.ufcmil"
    assert ufcmil("predict", *slides, "--model", model, "--out", tmp_path, "--device", "cpu") == 0
    scores = [float(row["p_tumour"]) for row in read_csv(tmp_path / "predictions.csv")]
    patches = [read_csv(tmp_path / name / "patches.csv") for name in normal]
    maxima = [max(float(p["p_tumour"]) for p in rows if p["level"] == "2") for rows in patches]
    calibration = load_model(model).card.calibration
    assert calibration.class_scores[0] == pytest.approx(sorted(scores))
    assert calibration.negative_maxima == pytest.approx(sorted(maxima))
    assert not any(patch["flagged"] == "True" for rows in patches for patch in rows)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_calibration_and_test_slides_leave_the_weights_alone(run_copy, tmp_path, preset):
    def fitted():
        assert ufcmil_train("fit", "--out", run_copy, *quick) == 0
        return (run_copy / "model.ufcmil").read_bytes()

    def spoil(*splits):
        for member, row in zip(cohort.members, read_csv(run_copy / "splits.csv"), strict=True):
            if row["split"] in splits:
                key = BagKey(member.fingerprint, member.slide_mpp, cohort.pipeline)
                bag = cohort.bag(member)
                store.save(key, replace(bag, features=tuple(-rows for rows in bag.features)))

    quick = [*FIT_ARGUMENTS, "--epochs", 1, "--preset", preset]
    cohort, _ = COHORT_FORMAT.read(run_copy / "cohort.safetensors")
    store = FeatureStore(shutil.copytree(cohort.store, tmp_path / "store"))
    COHORT_FORMAT.write(
        run_copy / "cohort.safetensors", replace(cohort, store=str(tmp_path / "store")), {}
    )
    before = fitted()
    spoil("calibration", "test")
    assert fitted() == before
    spoil("train")
    assert fitted() != before


def test_srls_has_a_schedule_of_its_own_and_so_changes_the_papers_model(trained):
    cohort, _ = COHORT_FORMAT.read(trained / "cohort.safetensors")
    train, validation, folder = cohort.members[:4], cohort.members[4:6], CheckpointFolder()
    paper = replace(
        TrainingSettings(epochs=20, patience=20, guided=False).of_paper(), srls_epochs=1
    )
    plain, smoothed = (
        fit_model(FitInputs(cohort, train, validation, settings, checkpoints=folder)).network
        for settings in (replace(paper, last_epochs="none"), paper)
    )
    pairs = zip(plain.parameters(), smoothed.parameters(), strict=True)
    # Adam's first step moves a weight by the learning rate. The main cosine ends at 0.6% of it.
    assert max((a - b).abs().max() for a, b in pairs) > paper.learning_rate
    assert folder.curve[-1].stage == "SRLS"


def test_features_from_a_gpu_are_fitted_calibrated_and_tested_without_one(
    trained, tmp_path, monkeypatch
):
    cohort, _ = COHORT_FORMAT.read(trained / "cohort.safetensors")
    mixed = replace(cohort, pipeline=replace(cohort.pipeline, precision="bf16"))
    mixed = replace(mixed, store=str(tmp_path / "store"))
    for slide in cohort.members:
        key = BagKey(slide.fingerprint, slide.slide_mpp, mixed.pipeline, slide.correction)
        FeatureStore(tmp_path / "store").save(key, cohort.bag(slide))
    COHORT_FORMAT.write(tmp_path / "cohort.safetensors", mixed, {})
    monkeypatch.setattr(steps, "choose_device", lambda _: pytest.fail("a GPU was looked for"))
    assert ufcmil_train("fit", "--out", tmp_path, *FIT_ARGUMENTS, "--epochs", 1) == 0
    for step in ("calibrate", "evaluate"):
        assert ufcmil_train(step, "--out", tmp_path) == 0
    assert load_model(tmp_path / "model.ufcmil").card.pipeline.precision == "bf16"


def test_another_seed_and_the_paper_preset(run_copy, trained):
    options = ["--seed", 1, "--preset", "paper", "--epochs", 1, "--split", "8,2,4,2"]
    assert ufcmil_train("fit", "--out", run_copy, *options) == 0
    assert read_csv(run_copy / "splits.csv") != read_csv(trained / "splits.csv")
    assert load_model(run_copy / "model.ufcmil").card.network.kind == "paper"
    assert not (run_copy / "metrics.json").exists()
    assert ufcmil_train("evaluate", "--out", run_copy) == 2


def test_an_alpha_beyond_the_cohort_abstains(run_copy, capsys):
    assert ufcmil_train("calibrate", "--out", run_copy, "--alpha", 0.05, "--device", "cpu") == 0
    assert "15 more “normal”" in capsys.readouterr().err
    assert ufcmil_train("evaluate", "--out", run_copy) == 0
    metrics = json.loads((run_copy / "metrics.json").read_text("utf-8"))
    assert (metrics["abstains"], metrics["test"]["needs_review"]) == (True, 1)


def test_calibrating_on_training_slides_is_refused(run_copy, capsys):
    splits = run_copy / "splits.csv"
    splits.write_bytes(splits.read_bytes().replace(b",train", b",calibration", 1))
    assert ufcmil_train("calibrate", "--out", run_copy) == 2
    assert "fitted on other slides" in capsys.readouterr().err


def test_a_model_fitted_on_since_corrected_labels_is_refused(
    run_copy, cohort, tiny_weights, capsys
):
    table = (
        (cohort / "labels.csv")
        .read_text("utf-8")
        .replace("normal", "x")
        .replace("tumour", "normal")
    )
    (run_copy / "swapped.csv").write_text(table.replace(",x", ",tumour"))
    arguments = [*extract_arguments(cohort, tiny_weights), "--labels", run_copy / "swapped.csv"]
    assert ufcmil_train("extract", *arguments, "--out", run_copy) == 0
    assert ufcmil_train("evaluate", "--out", run_copy) == 2
    assert "other slides, labels or settings" in capsys.readouterr().err


@pytest.mark.parametrize(("step", "first"), [("fit", "extract"), ("calibrate", "extract")])
def test_a_step_out_of_order_names_the_one_before(tmp_path, capsys, step, first):
    assert ufcmil_train(step, "--out", tmp_path) == 2
    assert f"ufcmil-train {first}" in capsys.readouterr().err


@pytest.mark.parametrize(("negative", "flags"), [("normal", {"True", "False"}), ("none", {""})])
def test_three_classes_at_one_level(tmp_path, tiny_weights, negative, flags):
    cohort = make_cohort(tmp_path, ["normal", "tumour", "other"] * 8)
    options = ["--mpps", 0.5, "--negative", negative, "--alpha", 0.5, "--out", tmp_path]
    assert ufcmil_train("run", *train_arguments(cohort, tiny_weights), *options) == 0
    assert json.loads((tmp_path / "metrics.json").read_text("utf-8"))["test"]["auc"] == 1
    slide = write_tiff(tmp_path / "new.tiff", slide_pixels("other", 99))
    assert ufcmil("predict", slide, "--model", tmp_path / "model.ufcmil", "--out", tmp_path) == 0
    assert read_csv(tmp_path / "predictions.csv")[0]["prediction"] == "other"
    assert {row["flagged"] for row in read_csv(tmp_path / "new" / "patches.csv")} == flags


def test_a_slide_without_tissue_is_left_out_and_the_rest_train(small_cohort, tiny_weights, capsys):
    write_tiff(small_cohort / "slides" / "003.tiff", np.full((256, 256, 3), GLASS, np.uint8))
    arguments = [*extract_arguments(small_cohort, tiny_weights), "--epochs", 1]
    assert ufcmil_train("run", *arguments, "--out", small_cohort) == 1
    messages = capsys.readouterr().err
    assert "003.tiff: no tissue" in messages
    assert messages.index("will abstain") < messages.index("Encoding 10 slides")
    assert json.loads((small_cohort / "metrics.json").read_text("utf-8"))["left_out"] == ["003"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "003 (row 5)"),
        (lambda path: write_tiff(path, slide_pixels(), None), "003.tiff: the scale is unknown"),
        (lambda path: shutil.copy(path.with_stem("001"), path), "exact copy of slide 001"),
    ],
)
def test_a_flawed_cohort_stops_with_one_message(small_cohort, tiny_weights, capsys, spoil, message):
    spoil(small_cohort / "slides" / "003.tiff")
    arguments = extract_arguments(small_cohort, tiny_weights)
    assert ufcmil_train("run", *arguments, "--out", small_cohort) == 2
    (error,) = [line for line in capsys.readouterr().err.splitlines() if "Error" in line]
    assert message in error


def test_a_non_finite_loss_names_the_slide(run_copy, monkeypatch, capsys):
    monkeypatch.setattr(
        "napari_ufcmil.networks.paper.network.patch_wise_loss", lambda *_: torch.tensor([torch.nan])
    )
    assert ufcmil_train("fit", "--out", run_copy, "--preset", "paper") == 2
    assert "not a finite number on slide 0" in capsys.readouterr().err
