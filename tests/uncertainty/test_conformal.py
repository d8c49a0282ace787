import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mapie_reference import mapie_sets, three_class_model
from scipy.stats import entropy as scipy_entropy

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.reports.wording.guarantees import patch_promise, slide_promise
from napari_ufcmil.uncertainty.conformal import Calibration, PatchRule
from napari_ufcmil.uncertainty.probability import entropy, lesion_probability, softmax
from napari_ufcmil.uncertainty.quantiles import (
    conformal_threshold,
    default_alpha,
    patients_needed,
    smallest_alpha,
)
from ufcmil_train.calibration.conformal import ScoredSlide, compute_calibration

CLASSES = Classes(("normal", "tumour"), 0)


@pytest.mark.parametrize(
    ("n", "alpha", "rank"),
    [(0, 0.2, None), (3, 0.2, None), (4, 0.2, 4), (18, 0.05, None), (19, 0.05, 19), (9, 0.7, 3)],
)
def test_threshold_rank_by_hand(n, alpha, rank):
    assert conformal_threshold(range(n, 0, -1), alpha) == (rank or math.inf)


@settings(derandomize=True)
@given(st.integers(1, 999))
def test_the_advice_on_cohort_size_is_exact(thousandths):
    alpha = thousandths / 1000
    needed = patients_needed(alpha)
    assert math.isfinite(conformal_threshold([0.5] * needed, alpha))
    assert math.isinf(conformal_threshold([0.5] * (needed - 1), alpha))
    assert patients_needed(smallest_alpha(needed)) <= needed


def test_default_alpha():
    assert [default_alpha(n) for n in (0, 8, 9, 18, 19)] == [0.2, 0.2, 0.1, 0.1, 0.05]


def test_each_class_has_its_own_threshold_and_a_tie_is_inside():
    calibration = Calibration(0.2, ((0.0, 0.1, 0.1, 0.25), (0.0, 0.0, 0.0, 0.5)))
    sets = calibration.prediction_sets(np.array([[0.75, 0.25], [0.6, 0.4], [0.5, 0.5]]))
    assert sets.tolist() == [[True, False], [False, False], [False, True]]


@pytest.mark.filterwarnings("ignore:.*less labels than your training")
@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.2])
def test_class_conditional_sets_agree_with_mapie_run_on_each_class(alpha):
    model, x, y = three_class_model(900)
    new, held_out = x[600:], [x[300:600][y[300:600] == c][:79] for c in range(3)]
    slides = [
        ScoredSlide(f"{c}-{n}", c, p, None)
        for c in range(3)
        for n, p in enumerate(model.predict_proba(held_out[c]))
    ]
    calibration = compute_calibration(slides, Classes(("a", "b", "c")), alpha, 0)
    ours = calibration.prediction_sets(model.predict_proba(new))
    for c in range(3):
        theirs = mapie_sets(model, alpha, held_out[c], np.full(79, c), new)[:, c]
        np.testing.assert_array_equal(ours[:, c], theirs)


def test_coverage_and_false_flags_meet_alpha_and_no_more():
    random = np.random.default_rng(0)

    def patient(name, label, slides):
        # A patient's slides are alike; the rare class is the harder one.
        margin = random.normal((-2, 0.5)[label]) + random.normal(0, 0.1, slides)
        p = 1 / (1 + np.exp(-margin))
        return [ScoredSlide(name, label, np.array([1 - q, q]), q**0.5) for q in p]

    missed, flagged = [], []
    for draw in range(1500):
        slides = [s for n in range(28) for s in patient(str(n), int(n < 9), 1 + n % 4)]
        calibration = compute_calibration(slides, CLASSES, 0.1, draw)
        (negative,), (positive,) = patient("new", 0, 1), patient("new", 1, 1)
        sets = calibration.prediction_sets(
            np.array([negative.probabilities, positive.probabilities])
        )
        missed.append(~sets.diagonal())
        flagged.append(negative.highest_lesion > calibration.flag_threshold)
    assert calibration.patients == (19, 9)
    assert np.mean(missed, axis=0) == pytest.approx([0.1, 0.1], abs=0.023)
    assert np.mean(flagged) == pytest.approx(0.1, abs=0.023)


def test_a_patient_with_both_classes_counts_once_in_each():
    slides = [ScoredSlide("p", label, np.array([0.5, 0.5]), 0.5) for label in (0, 0, 1, 1, 1)]
    calibration = compute_calibration(slides, CLASSES, 0.5, 0)
    assert (calibration.patients, len(calibration.negative_maxima)) == ((1, 1), 1)


def test_too_few_patients_in_one_class_abstains_and_says_how_many_more():
    calibration = Calibration(0.05, ((0.1,) * 7, (0.1,) * 30), (0.5,) * 7)
    assert calibration.prediction_sets(np.array([[1.0, 0.0], [0.0, 1.0]])).all()
    promise = slide_promise(calibration, CLASSES)
    assert "abstains" in promise
    assert "12 more “normal”. The present ones support α = 0.125" in promise
    assert patch_promise(PatchRule.FLAGGED, calibration, CLASSES).startswith(
        "No patch can be flagged"
    )


def test_the_promise_is_about_cases_on_average_and_not_this_verdict():
    promise = slide_promise(Calibration(0.05, ((0.1,) * 19,) * 2), CLASSES)
    assert "“tumour” cases like those it was calibrated on, on average at most 5 in 100" in promise
    assert "not the chance that this verdict is right" in promise


def test_entropy_agrees_with_scipy():
    p = np.vstack([np.random.default_rng(0).dirichlet(np.ones(3), 20), [1, 0, 0]])
    np.testing.assert_allclose(entropy(p), scipy_entropy(p, base=3, axis=1), atol=1e-12)


def test_very_confident_patches_stay_ranked():
    scores = lesion_probability(softmax(np.float32([[60, 0], [50, 0], [0, 20], [0, 25]])), 0)
    assert (np.diff(scores) > 0).all()
