"""Every conformal rule: by hand, against MAPIE, and over repeated draws."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mapie_reference import mapie_sets, three_class_model
from scipy.spatial.distance import mahalanobis
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.reports.wording.guarantees import all_promises, patch_promise, slide_promise
from napari_ufcmil.uncertainty.conformal import Calibration, PatchRule
from napari_ufcmil.uncertainty.mahalanobis import fit_reference, is_unfamiliar
from napari_ufcmil.uncertainty.quantiles import lower_threshold
from napari_ufcmil.uncertainty.risk import LossCurve, WeightedScores, loss_above, loss_below
from napari_ufcmil.uncertainty.slide_rules import SlideRule
from ufcmil_train.calibration.conformal import ScoredSlide, SlideAnnotation, compute_calibration
from ufcmil_train.cohort.lesion_grid import PatchShares
from ufcmil_train.evaluation.observed import observe_patches, observe_slides, observe_transfer

BINARY = Classes(("normal", "tumour"), 0)
THREE = Classes(("normal", "a", "b"), 0)


def slide(patient, label, p, scores=(0.5,), lesion=None, on_glass=0.0, foci=None):
    """A two-class slide with probability p and these patch scores; `lesion` annotates them."""
    scores, truth = np.array(scores), None
    if lesion is not None:
        lesion = np.array(lesion, float)
        foci = (np.flatnonzero(lesion),) if foci is None else tuple(np.array(f, int) for f in foci)
        truth = SlideAnnotation(PatchShares(lesion, 1 - lesion), lesion.sum() + on_glass, foci)
    logits = (np.log(np.stack([1 - scores, scores], 1)),)
    return ScoredSlide(
        str(patient), label, np.array([1 - p, p]), scores.max(), scores, truth, p, logits
    )


def simulated_patient(random, name, label, rounding=12, apart=False):
    """Slides and patches of one patient are alike, and patients with more slides are harder."""
    count = random.integers(1, 4)
    offset = random.normal() + (1 - 2 * label) * 0.5 * count
    slides = []
    for _ in range(count):
        shape = 3 + random.integers(12)
        lesion = label * np.r_[1, random.random(shape - 1) * (random.random(shape - 1) < 0.3)]
        margins = offset - 2 + 4 * lesion + random.normal(size=shape)
        p = expit(np.round(offset + 3 * label - 1.5 + 0.3 * random.normal(), rounding))
        scores = expit(margins.round(rounding))
        truth = (lesion if label else None, 0.02 * lesion.sum())
        # As one focus, the lesion leaves it to the promise about area to set the threshold.
        foci = np.flatnonzero(lesion)[:, None] if apart else None
        slides.append(slide(name, label, p, scores, *truth, foci))
    return slides


def error_rates(rounding, draws, apart=False):
    random, rates = np.random.default_rng(0), []
    pool = [simulated_patient(random, n, n % 2, rounding, apart) for n in range(1200)]
    for draw in range(draws):
        # 29 of each class, so that α (n + 1) is a whole number and the ranks waste nothing.
        negative, positive = (2 * random.permutation(600)[:49] + label for label in (0, 1))
        seen = [s for n in (*negative[:29], *positive[:29]) for s in pool[n]]
        new = [s for n in (*negative[29:], *positive[29:]) for s in pool[n]]
        calibration = compute_calibration(seen, BINARY, 0.2, draw)
        missing = replace(calibration, rule=SlideRule.FALSE_NEGATIVE)
        patches = observe_patches(new, BINARY, calibration)
        rates.append(
            {
                "false negatives": observe_slides(new, BINARY, missing)["false_negative_rate"],
                "flagged": patches["negative_slides_flagged"],
                "flagged area": patches["negative_area_flagged"],
                "look here": patches["positive_slides_without_highlight"],
                "cannot rule out": patches["lesion_left_outside"],
            }
            | ({"foci": patches["foci_left_outside"]} if apart else {})
        )
    return {name: np.mean([rate[name] for rate in rates]) for name in rates[0]}


def test_each_risk_meets_alpha_and_is_not_needlessly_cautious():
    rates = error_rates(12, 400)
    for name in ("flagged", "look here"):
        assert rates.pop(name) == pytest.approx(0.2, abs=0.016), name
    # Risk control gives away up to 1 / (n + 1), and a little more where losses come in steps.
    for name, rate in rates.items():
        assert 0.2 - 1 / 30 - 0.02 < rate < 0.2, name


def test_the_risk_of_losing_a_focus_meets_alpha_and_area_is_then_safer_still():
    rates = error_rates(12, 150, apart=True)
    assert 0.2 - 1 / 30 - 0.03 < rates["foci"] < 0.2
    assert rates["cannot rule out"] < rates["foci"]


def test_a_small_focus_beside_a_large_one_is_not_ruled_out_for_free():
    scores, lesion = (0.9, 0.8, 0.2, 0.1), (1, 1, 0.02, 0)
    seen = [slide(n, 1, 0.9, scores, lesion, foci=([0, 1], [2])) for n in range(9)]
    calibration = compute_calibration(seen, BINARY, 0.2, 0)
    # The small focus is 1% of the area, and half of the foci: (9 x 0.5 + 1) / 10 = 0.55.
    at = [replace(calibration, alpha=alpha) for alpha in (0.2, 0.54, 0.55)]
    assert [c.patch_threshold(PatchRule.CANNOT_RULE_OUT) for c in at] == [0.2, 0.2, 0.8]
    assert "20% of a slide's foci" in patch_promise(PatchRule.CANNOT_RULE_OUT, calibration, BINARY)
    earlier = replace(calibration, missed_foci=LossCurve())
    assert earlier.patch_threshold(PatchRule.CANNOT_RULE_OUT) == 0.8
    assert "calibrate` again" in patch_promise(PatchRule.CANNOT_RULE_OUT, earlier, BINARY)
    observed = observe_patches(seen, BINARY, earlier)
    assert observed["foci_left_outside"] == 0.5
    assert observed["lesion_left_outside"] == pytest.approx(0.02 / 2.02)


@pytest.mark.parametrize("foci", [([0], []), ([], [])])
def test_foci_on_glass_count_as_lost_and_can_forbid_ruling_out(foci):
    seen = [slide(n, 1, 0.9, (0.9, 0.1), (1, 0), 0.01, foci) for n in range(9)]
    calibration = compute_calibration(seen, BINARY, 0.2, 0)
    assert calibration.marks(PatchRule.CANNOT_RULE_OUT, np.zeros(1)).all()
    promise = patch_promise(PatchRule.CANNOT_RULE_OUT, calibration, BINARY)
    assert f"{50 if foci[0] else 100}% of the annotated foci lay on" in promise


def test_a_flagged_patch_is_never_ruled_out():
    seen = [
        slide(n, n % 2, 0.5, (0.2, 0.9)[n % 2 :][:1], (1,) if n % 2 else None) for n in range(8)
    ]
    calibration, scores = compute_calibration(seen, BINARY, 0.2, 0), np.array([0.1, 0.2, 0.5, 0.9])
    assert calibration.patch_threshold(PatchRule.CANNOT_RULE_OUT) == 0.9
    for rule in (PatchRule.FLAGGED, PatchRule.CANNOT_RULE_OUT):
        assert calibration.marks(rule, scores).tolist() == [False, False, True, True]


def test_each_risk_meets_alpha_when_most_scores_tie():
    rates = error_rates(0, 100).values()
    assert 0.05 < min(rates) <= max(rates) < 0.2


@pytest.mark.parametrize(
    ("rule", "lowest"), [(SlideRule.MARGINAL, 0.135), (SlideRule.ONE_VS_REST, 0.15 / 3 - 0.01)]
)
def test_marginal_rules_meet_alpha_for_three_unequal_classes(rule, lowest):
    random, missed = np.random.default_rng(0), []
    for draw in range(400):
        labels = random.choice(3, 159, p=(0.7, 0.2, 0.1))
        p = softmax(random.normal(1.5 * np.eye(3)[labels]), 1)
        seen = [ScoredSlide(str(n), labels[n], p[n], None) for n in range(59)]
        sets = compute_calibration(
            seen, Classes(("a", "b", "c")), 0.15, draw, rule
        ).prediction_sets(p[59:])
        missed.append(~sets[np.arange(100), labels[59:]])
    assert lowest < np.mean(missed) < 0.158


@pytest.mark.parametrize("alpha", [0.06, 0.15, 0.3])
def test_marginal_and_one_vs_rest_sets_agree_with_mapie(alpha):
    model, x, y = three_class_model(800)
    held_out, labels, new = x[300:499], y[300:499], x[499:]
    seen = [
        ScoredSlide(str(n), labels[n], p, None) for n, p in enumerate(model.predict_proba(held_out))
    ]

    def ours(rule):
        calibration = compute_calibration(seen, Classes(("a", "b", "c")), alpha, 0, rule)
        return calibration.prediction_sets(model.predict_proba(new))

    np.testing.assert_array_equal(
        ours(SlideRule.MARGINAL), mapie_sets(model, alpha, held_out, labels, new)
    )
    # A two-class model that turns the log-odds of one class back into its probability.
    binary = LogisticRegression().fit([[-1], [1]], [0, 1])
    binary.coef_[:], binary.intercept_[:] = 1, 0
    for c in range(3):
        old, fresh = (
            np.log(p / (1 - p))[:, [c]] for p in map(model.predict_proba, (held_out, new))
        )
        expected = mapie_sets(binary, round(alpha / 3, 9), old, (labels == c).astype(int), fresh)
        np.testing.assert_array_equal(ours(SlideRule.ONE_VS_REST)[:, c], expected[:, 1])


@pytest.mark.parametrize(("n", "supported"), [(0, False), (8, False), (9, True)])
def test_every_rule_starts_at_exactly_the_fewest_patients(n, supported):
    seen = [
        slide(k, c, 0.1 + 0.8 * c, (0.2, 0.6), (0, 1) if c else None)
        for k in range(n)
        for c in (0, 1)
    ]
    calibration = compute_calibration(seen, BINARY, 0.1, 0)
    for rule, alpha in zip(SlideRule, (0.1, 0.1, 0.1, 0.2), strict=True):
        ruled = replace(calibration, rule=rule, alpha=alpha)
        assert ruled.prediction_sets(np.array([0.95, 0.05])).tolist() == [True, not supported]
        assert (f"{9 - n} more" in slide_promise(ruled, BINARY)) != supported
    scores = np.array([0.1, 0.6, 0.7])
    marks = [calibration.marks(rule, scores).tolist() for rule in PatchRule]
    # A tie with a threshold is never flagged, and never ruled out.
    flags, kept = [False, False, supported], [not supported, True, True]
    assert marks == [flags, kept, flags, kept]
    for rule in PatchRule:
        assert (f"there are {n}." in patch_promise(rule, calibration, BINARY)) != supported


@pytest.mark.parametrize(
    ("n", "alpha", "rank"), [(8, 0.1, None), (9, 0.1, 1), (29, 0.1, 3), (9, 0.7, 7)]
)
def test_the_look_here_rank_by_hand(n, alpha, rank):
    assert lower_threshold(range(1, n + 1), alpha) == (rank or -math.inf)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=4), min_size=1, max_size=2),
        max_size=12,
    ),
    st.sampled_from([0.1, 0.25, 0.3, 0.5, 0.9]),
)
def test_risk_control_agrees_with_trying_every_threshold(patients, alpha):
    stakes = [
        [WeightedScores(np.array(s, float), np.full(len(s), 1 / len(s))) for s in p]
        for p in patients
    ]
    candidates = {score for p in patients for s in p for score in s}

    def allowed(lost):
        def total(limit):
            return sum(np.mean([np.mean(lost(np.array(s), limit)) for s in p]) for p in patients)

        return [c for c in candidates if (total(c) + 1) / (len(patients) + 1) <= alpha + 1e-12]

    assert loss_below(stakes).threshold(alpha) == max(allowed(np.less), default=None)
    assert loss_above(stakes).threshold(alpha) == min(allowed(np.greater), default=None)


def test_a_long_loss_curve_is_thinned_to_the_safe_side_and_barely():
    scores = np.random.default_rng(0).random((40, 2000))
    curve = loss_below([[WeightedScores(row, np.full(2000, 1 / 2000))] for row in scores])
    assert len(curve.thresholds) <= 1001
    for alpha in (0.03, 0.1, 0.37):
        risk = ((scores < curve.threshold(alpha)).mean(1).sum() + 1) / 41
        assert alpha - 0.0011 < risk <= alpha


def test_lesion_on_glass_counts_as_left_outside_and_can_forbid_ruling_out():
    seen = [slide(n, 1, 0.9, (0.3, 0.8), (0.1, 0.7), on_glass=0.2) for n in range(9)]
    calibration = compute_calibration(seen, BINARY, 0.2, 0)
    # (9 x 0.2 + 1) / 10 is lost whatever λ is, and (9 x 0.3 + 1) / 10 once λ passes 0.3.
    at = [replace(calibration, alpha=alpha) for alpha in (0.27, 0.28, 0.36, 0.37)]
    assert [c.patch_threshold(PatchRule.CANNOT_RULE_OUT) for c in at] == [None, 0.3, 0.3, 0.8]
    promise = patch_promise(PatchRule.CANNOT_RULE_OUT, calibration, BINARY)
    assert promise.startswith("No tissue is ruled out: 20% of the annotated lesion lay on")


def test_the_false_negative_rule_names_the_likeliest_lesion_class_above_its_threshold():
    seen = [ScoredSlide(str(n), 1 + n % 2, np.array([0.75, 0.125, 0.125]), None) for n in range(4)]
    calibration = compute_calibration(seen, THREE, None, 0, SlideRule.FALSE_NEGATIVE)
    sets = calibration.prediction_sets(np.array([[0.8, 0.1, 0.1], [0.75, 0.0625, 0.1875]]))
    assert sets.tolist() == [[True, False, False], [False, False, True]]
    assert "Of truly positive cases" in slide_promise(calibration, THREE)


def test_rules_that_a_model_cannot_have_are_refused():
    with pytest.raises(UfcmilError, match="needs a negative class"):
        compute_calibration(
            [slide(0, 1, 0.5)], Classes(("a", "b")), 0.2, 0, SlideRule.FALSE_NEGATIVE
        )
    with pytest.raises(UfcmilError, match="no scores for the rule"):
        Calibration(0.2, ((0.1,), (0.1,)), rule=SlideRule.ONE_VS_REST)
    assert Calibration(0.5, ((0.1,), (0.1,)), rule=SlideRule.MARGINAL).abstains


def test_class_names_stay_text_in_every_promise():
    classes = Classes(("{rate}", "<b>{0}"), 0)
    seen = [slide(n, n % 2, 0.5, lesion=(1,) if n % 2 else None) for n in range(20)]
    verdict, flagged, ruled_out, *_ = all_promises(
        compute_calibration(seen, classes, 0.1, 0), classes
    )
    assert "“<b>{0}” cases" in verdict
    assert (
        "“{rate}” slides like those it was calibrated on, on average at most 10 in 100" in flagged
    )
    assert "at most 10% of a slide's lesion" in ruled_out


def test_the_transfer_gap_by_hand():
    calibration = Calibration(0.2, ((0.4,) * 4,) * 2)
    new = [
        slide("a", 1, 0.9, (0.9, 0.1, 0.5, 0.1, 0.9), (1, 1, 1, 0, 0.1)),
        slide("b", 0, 0.1, (0.1, 0.1, 0.1, 0.9)),
        slide("unannotated", 1, 0.1),
    ]
    assert observe_transfer(new, BINARY, calibration, 1) == pytest.approx(
        {
            "slide_coverage": 1,
            "patch_coverage": (2 / 4 + 3 / 4) / 2,
            "coverage_gap": 3 / 8,
            "slide_false_negative_rate": 0,
            "patch_false_negative_rate": 2 / 3,
            "false_negative_rate_gap": -2 / 3,
        }
    )


def test_the_price_of_ruling_out_by_hand():
    calibration = compute_calibration(
        [slide(n, 1, 0.9, (0.6,), (1,)) for n in range(4)], BINARY, 0.2, 0
    )
    new = [
        slide("a", 1, 0.9, (0.9, 0.1, 0.1, 0.7), (1, 0.5, 0, 0), 0.5),
        slide("b", 0, 0.1, (0.1,)),
    ]
    observed = observe_patches(new, BINARY, calibration)
    assert (observed["lesion_left_outside"], observed["clean_ruled_out"]) == (0.5, 0.75)


def test_the_distance_is_mahalanobis_with_a_little_shrinkage():
    random = np.random.default_rng(0)
    slides = random.normal(size=(30, 40, 6)) @ random.normal(size=(6, 6))
    patches, new = slides.reshape(-1, 6)[:, :4], random.normal(size=(9, 6))
    covariance = np.cov(patches.T, bias=True)
    inverse = np.linalg.inv(covariance + 0.01 * np.diag(np.diag(covariance)))
    expected = mahalanobis(new.mean(0)[:4], patches.mean(0), inverse)
    assert fit_reference(slides, 4).distance(new) == pytest.approx(expected, rel=1e-5)


def test_the_warning_needs_19_patients_and_a_tie_does_not_fire():
    assert [is_unfamiliar(99, range(n)) for n in (0, 18, 19)] == [None, None, True]
    assert [is_unfamiliar(d, range(39)) for d in (36.5, 37, 37.5)] == [False, False, True]


def test_the_warning_fires_on_one_ordinary_slide_in_twenty():
    draws = np.random.default_rng(0).random((6000, 40)).tolist()
    assert np.mean([is_unfamiliar(new, old) for new, *old in draws]) == pytest.approx(
        0.05, abs=0.008
    )
