"""The check of int8 on a user's own patches."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm, pearsonr
from support import extract_arguments, read_csv, ufcmil_train

from napari_ufcmil.base.errors import EncoderError
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.features.encoders import backends, int8
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.model.included import LYMPH_NODE, model_path
from napari_ufcmil.slide.generated import generate_slide
from ufcmil_train.pipeline import int8_check
from ufcmil_train.pipeline import run as steps
from ufcmil_train.pipeline.int8_check import MAX_LOST, check_int8, share_lost

INCLUDED = model_path(Path(LYMPH_NODE))
PIPELINE = MODEL_FORMAT.read(INCLUDED)[0].pipeline
PATCHES = generate_slide(1, 2, (384, 384)).pixels.reshape(4, 96, 4, 96, 3).swapaxes(1, 2)


def outcome(required, count=16):
    patches = PATCHES.reshape(-1, 96, 96, 3)[:count].copy()
    return check_int8(PIPELINE, patches, required, INCLUDED, no_progress).precision


def test_the_share_lost_is_what_a_correlation_leaves_out():
    exact, noise = np.random.default_rng(0).normal(size=(2, 200, 5))
    rough = 3 + 2 * (exact + 0.3 * noise)
    expected = 1 - np.mean(pearsonr(exact, rough).statistic ** 2)
    constant = np.ones((200, 1))
    assert share_lost(np.hstack([exact, constant]), np.hstack([rough, constant])) == pytest.approx(
        expected
    )
    assert share_lost(exact, 0 * exact) == 1


def test_the_limit_costs_a_normal_score_half_a_hundredth_of_its_auc_at_most():
    apart = np.linspace(0, 5, 500)
    cost = norm.cdf(apart) - norm.cdf(apart * (1 - MAX_LOST) ** 0.5)
    assert 0.0045 < cost.max() < 0.005


def test_a_tuned_encoder_that_keeps_enough_runs_at_int8(said):
    assert outcome(required=False) == "int8"
    assert "of what tells 16 of your patches apart, which is within the limit" in said[-1]


@pytest.mark.parametrize(
    ("required", "expected", "words"),
    [(False, "fp32", "So it runs at fp32"), (True, "int8", "may cost")],
)
def test_one_that_loses_too_much_does_so_only_if_asked(
    monkeypatch, said, required, expected, words
):
    encode = int8.Int8Encoder.encode
    int8.load_int8(PIPELINE, INCLUDED)
    monkeypatch.setattr(int8.Int8Encoder, "encode", lambda *given: encode(*given)[::-1])
    assert (outcome(required), words in said[-1]) == (expected, True)
    assert (outcome(required, count=3), "Too few patches" in said[-1]) == (expected, True)


def test_one_that_cannot_be_converted_is_an_error_only_if_asked(monkeypatch, said):
    def refuse(*_):
        raise EncoderError("It cannot be converted. Use --precision fp32.")

    monkeypatch.setattr(int8, "load_int8", refuse)
    assert (outcome(False), said[-1]) == ("fp32", "small-net runs at fp32. It cannot be converted.")
    with pytest.raises(EncoderError):
        outcome(True)


def test_a_run_checks_its_validation_slides_once_and_keeps_what_it_found(
    cohort, tiny_weights, tiny_encoder, tmp_path, monkeypatch
):
    sampled, counts = [], []

    def sample(slides, tiling):
        sampled.append({slide.slide_id for slide in slides})
        return int8_check.sample_patches(slides, tiling)

    def refuse(pipeline, patches, *_):
        counts.append(len(patches))
        return replace(pipeline, precision="fp32")

    monkeypatch.setattr(backends, "INT8_BY_DEFAULT", (tiny_encoder.name,))
    monkeypatch.setattr(steps, "sample_patches", sample)
    monkeypatch.setattr(steps, "check_int8", refuse)
    options = [*extract_arguments(cohort, tiny_weights), "--out", tmp_path]
    assert ufcmil_train("run", *options, "--epochs", 1) == ufcmil_train("extract", *options) == 0
    rows = read_csv(tmp_path / "splits.csv")
    assert sampled == [{row["slide_id"] for row in rows if row["split"] == "validation"}]
    assert 64 < counts[0] <= 128
    assert MODEL_FORMAT.read(tmp_path / "model.ufcmil")[0].pipeline.precision == "fp32"
