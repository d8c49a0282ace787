import numpy as np
import pytest
from sklearn import metrics

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.uncertainty.conformal import Calibration
from ufcmil_train.calibration.conformal import ScoredSlide, SlideAnnotation
from ufcmil_train.cohort.lesion_grid import PatchShares
from ufcmil_train.evaluation.metrics import (
    auc,
    calibration_error,
    ece_noise_floor,
    evaluate_predictions,
    evaluate_slides,
)
from ufcmil_train.evaluation.patch_metrics import evaluate_maps
from ufcmil_train.evaluation.predictions import Predictions
from ufcmil_train.evaluation.reports.plots import patch_reliability


def binary(*positive):
    return np.array([[1 - p, p] for p in positive])


@pytest.mark.parametrize("count", [2, 3])
def test_agrees_with_scikit_learn(count):
    random = np.random.default_rng(0)
    p = random.dirichlet(np.ones(count), 80)
    y = random.multinomial(1, p).argmax(1)
    slides = [ScoredSlide(str(n // 2), y[n], p[n], None) for n in range(80)]
    calibration = Calibration(0.2, ((0.5,) * 4,) * count)
    ours = evaluate_slides(slides, Classes(tuple("abc"[:count])), calibration, 0)
    scores = p[:, 1] if count == 2 else p
    assert ours["auc"] == pytest.approx(metrics.roc_auc_score(y, scores, multi_class="ovr"))
    assert ours["brier"] == pytest.approx(metrics.brier_score_loss(y, scores))
    assert ours["log_loss"] == pytest.approx(metrics.log_loss(y, p))
    assert ours["accuracy"] == pytest.approx(metrics.accuracy_score(y, p.argmax(1)))
    assert ours["ece_interval"][0] < ours["ece_interval"][1]
    assert ours["negative_slides_flagged"] is None


def test_coverage_by_hand():
    p = binary(0.1, 0.1, 0.5, 0.2, 0.9)
    cases = zip("aaabc", (0, 0, 0, 0, 1), p, (0.1, 0.2, 0.3, 0.9, 0.9), strict=True)
    calibration = Calibration(0.2, ((0.3,) * 4,) * 2, (0.5,) * 4)
    ours = evaluate_slides(
        [ScoredSlide(*case) for case in cases], Classes(("n", "t"), 0), calibration, 0
    )
    assert (ours["coverage"], ours["needs_review"]) == (0.8, 0.2)
    assert ours["coverage_by_class"] == pytest.approx({"n": (2 / 3 + 1) / 2, "t": 1})
    assert ours["negative_slides_flagged"] == 0.5


def test_map_figures_by_hand():
    # The last two patches are a sliver of lesion and mostly unknown, and so are not judged.
    lesion = np.array([0.99, 0.5, 0.75, 0.01, 0.99, 0.99])
    shares = PatchShares(np.array([1, 0.3, 0, 0, 0.2, 0]), np.array([0, 0.7, 1, 1, 0.8, 0.4]))
    logits = (np.zeros((1, 2)), np.log(binary(*lesion)))
    slide = ScoredSlide(
        "a", 1, binary(0.9)[0], 0.99, lesion, SlideAnnotation(shares, 1.5, ()), None, logits
    )
    ours = evaluate_maps([slide], Classes(("n", "t"), 0))
    assert ours.pop("in_doubt_by_level") == [1, 2 / 6]
    assert ours.pop("entropy_by_level") == pytest.approx([1, (4 * 0.08079 + 1.81128) / 6], abs=1e-4)
    assert np.sum(ours.pop("reliability"), 0) == pytest.approx([4, 2.25, 2])
    assert ours == pytest.approx(
        {
            "lesion_over_half": 0.5,
            "negative_over_half": None,
            "ece": (0.01 + 0.5 + 0.75 + 0.01) / 4,
            "auc": 0.75,
            "accuracy": 0.5,
            "entropy_when_right": 0.08079,
            "entropy_when_wrong": 1.81128 / 2,
            "entropy_auc_for_errors": 1,
            "between_5_and_95": 0.5,
        },
        abs=1e-4,
    )


def test_ece_by_hand():
    confidence, right = np.array([0.55, 0.6, 0.95, 1.0]), np.array([True, False, True, True])
    assert calibration_error(confidence, right) == pytest.approx((0.075 + 0.025) / 2)


def test_noise_floor_is_the_mean_deviation_of_a_binomial_share():
    floor = ece_noise_floor(np.full(100, 0.8), np.random.default_rng(0))
    assert floor == pytest.approx(np.sqrt(2 / np.pi * 0.8 * 0.2 / 100), rel=0.1)


def test_recall_of_the_most_confident_by_hand():
    p = binary(0.01, 0.98, 0.03, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6)
    y = np.array([0, 1, 1, 1, 1, 1, 1, 1, 1, 1])
    predictions, names = Predictions(np.arange(len(y)), y, p, p > 0), ("a", "b")
    with_negative, without = (
        evaluate_predictions(predictions, Classes(names, n), 0) for n in (0, None)
    )
    assert with_negative["r_at_10"] is None
    assert with_negative["r_at_30"] == 0.5
    assert without["r_at_30"] == 0.75


def test_no_auc_without_every_class():
    assert auc(binary(0.2, 0.7), np.array([1, 1])) is None


def test_the_plot_of_patch_reliability_counts_in_plain_numbers():
    svg = patch_reliability(np.array([[20_000, 100, 90], [0, 0, 0], [300, 290, 280]]))
    assert ">10,000<" in svg
    assert "$" not in svg
