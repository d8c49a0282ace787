"""Cases, luck, κ and the audit's rule, against hand-worked values, libraries and simulation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score
from support import CLASSES, hand_made_result

from benchmarks.accuracy import cases as simulation
from napari_ufcmil.reports.wording.guarantees import describe_true_error_rate
from napari_ufcmil.reports.wording.verdicts import case_verdict_promise
from napari_ufcmil.results import ruling
from napari_ufcmil.results.case_verdict import judge_case
from napari_ufcmil.uncertainty.cases import case_probabilities
from napari_ufcmil.uncertainty.kappa import cohens_kappa
from napari_ufcmil.uncertainty.monitoring import clopper_pearson, log_evidence
from napari_ufcmil.uncertainty.slide_rules import SlideRule, Support
from napari_ufcmil.uncertainty.true_error_rate import TrueErrorRate
from ufcmil_train.calibration.conformal import ScoredSlide, compute_calibration

RESULT = hand_made_result(np.full((4, 4), 0.1)).without_patches()


def calibrated(patients, rule=SlideRule.CLASS_CONDITIONAL):
    """On patients who are lists of their slides' labels and probabilities of tumour."""
    slides = [
        ScoredSlide(str(n), label, np.array([1 - p, p]), None)
        for n, own in enumerate(patients)
        for label, p in own
    ]
    return compute_calibration(slides, CLASSES, 0.2, 0, rule)


def slides(calibration, *probabilities):
    card = replace(RESULT.card, calibration=calibration)
    return [
        p and replace(RESULT, card=card, level_logits=np.log([[1 - p, p]] * 3))
        for p in probabilities
    ]


# As cases, tumour is excluded below 0.5 and normal above 0.7.
TWO_EACH = [
    *([(0, 0.1), (0, p)] for p in (0.2, 0.3, 0.4, 0.7)),
    *([(0, 0.1), (1, p)] for p in (0.5, 0.7, 0.8, 0.9)),
]
SINGLE = [[(label, p)] for label in (0, 1) for p in (0.3 + 0.1 * label, 0.6) * 2]
# Of 19 healthy slides, α = 0.2 excludes normal above the 16th (0.5), α / 2 above the 18th (0.55),
# and α / 3 above the 19th (0.6).
GRADED = [[(0, p)] for p in (*[0.5] * 16, 0.52, 0.55, 0.6)] + [[(1, 0.4)]] * 4


def test_a_case_scores_as_its_most_suspicious_slide_or_by_its_mean_log_odds():
    each = np.array([[0.9, 0.1], [0.2, 0.8]])
    assert case_probabilities(each, 0).tolist() == [0.2, 0.8]
    assert case_probabilities(each, None) == pytest.approx([0.6, 0.4])  # √(9 · 1/4) to 1


def test_whole_cases_are_calibrated_by_their_highest_slides():
    whole = calibrated(TWO_EACH).of_cases
    assert whole.class_scores[0] == pytest.approx((0.2, 0.3, 0.4, 0.7))
    assert whole.class_scores[1] == pytest.approx((0.1, 0.2, 0.3, 0.5))
    assert calibrated(SINGLE).cases is None


@pytest.mark.parametrize(
    ("patients", "probabilities", "possible", "words"),
    [
        (TWO_EACH, (0.1, 0.2), ["normal"], "Calibrated on whole cases. Of truly"),
        (TWO_EACH, (0.1, 0.6), ["normal", "tumour"], "whole cases"),
        (TWO_EACH, (0.1, 0.8), ["tumour"], "whole cases"),
        (TWO_EACH, (0.1, None), ["normal", "tumour"], "whole cases"),
        (TWO_EACH, (0.1, 0.1, 0.1), ["normal"], "its whole cases had 2 slides, not 3"),
        (SINGLE, (0.1, 0.2), ["normal"], "false alarms takes 5 more “normal” calibration"),
        (SINGLE, (0.1, 0.5), ["normal", "tumour"], "Calibrated on single slides"),
        (SINGLE, (0.5, 0.9, None), ["normal", "tumour"], "normal” only if every slide is"),
        (GRADED, (0.1, 0.58), ["tumour"], "at most 20 in 100 are called “tumour”"),
        (GRADED, (0.1, 0.1, 0.58), ["normal", "tumour"], "at most 20 in 100 are called “tumour”"),
        (GRADED, (0.1, None, 0.62), ["tumour"], "Calibrated on single slides"),
    ],
)
def test_a_case_has_the_set_and_the_promise_of_its_calibration(
    patients, probabilities, possible, words
):
    answer = judge_case(slides(calibrated(patients), *probabilities))
    assert answer.possible_classes == possible
    assert words in case_verdict_promise(answer)


CHANCES = st.floats(0.01, 0.99)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.tuples(CHANCES, CHANCES), min_size=20, max_size=20),
    st.lists(st.none() | CHANCES, min_size=1, max_size=3).filter(any),
    st.sampled_from(SlideRule),
)
def test_a_case_is_never_negative_with_a_slide_that_is_positive_or_lacking(drawn, own, rule):
    patients = [[(0, one), (n % 2, other)] for n, (one, other) in enumerate(drawn)]
    case = slides(calibrated(patients, rule), *own)
    if any(each is None or ruling.verdict(each) == 1 for each in case):
        assert judge_case(case).verdict != 0


def test_whole_cases_and_single_slides_both_bound_misses_and_false_alarms():
    def rates(sizes):
        random = np.random.default_rng(0)
        return np.mean([simulation.case_rates(random, sizes, (1, 6), 19, 4) for _ in range(200)], 0)

    assert rates((1, 6))[:2] == pytest.approx([0.05, 0.05], abs=0.02)
    assert max(rates((1, 1))[:2]) < 0.05


@pytest.mark.parametrize("rule", SlideRule)
def test_healthy_patients_of_12_slides_get_false_alarms_at_most_at_alpha(rule):
    random, alarms = np.random.default_rng(0), []
    for _ in range(60):
        healthy, ill = random.uniform(0.01, 0.8, 119), random.uniform(0.3, 0.99, 20)
        patients = [[(0, p)] for p in healthy] + [[(1, p)] for p in ill]
        calibration = calibrated(patients, rule)
        for own in random.uniform(0.01, 0.8, (10, 12)):
            alarms.append(judge_case(slides(calibration, *own)).verdict == 1)
    # Each slide passes the second highest of 119 with a chance of 2 in 120.
    assert np.mean(alarms) == pytest.approx(1 - (118 * 119) / (130 * 131), abs=0.05)


def test_luck_is_as_the_method_states_and_as_drawn_calibrations_show():
    assert TrueErrorRate(Support(19), 0.05).chance_above == pytest.approx(0.95**19)
    assert TrueErrorRate(Support(19), 0.05).limit() == pytest.approx(1 - 0.05 ** (1 / 19))
    true_rates = 1 - np.sort(np.random.default_rng(0).random((20_000, 59)))[:, 56]
    luck = TrueErrorRate(Support(59), 0.05)
    assert (true_rates > 0.05).mean() == pytest.approx(luck.chance_above, abs=0.01)
    assert (true_rates < luck.limit()).mean() == pytest.approx(0.95, abs=0.005)
    nineteen = replace(RESULT.calibration, alpha=0.05, class_scores=((0.5,) * 19,) * 2)
    assert "exceeds 5% in 38% of calibrations, and is below 15%" in describe_true_error_rate(
        nineteen
    )


@pytest.mark.parametrize(("errors", "cases"), [(0, 12), (3, 40), (7, 7)])
def test_the_interval_is_clopper_and_pearsons(errors, cases):
    assert clopper_pearson(errors, cases) == pytest.approx(
        tuple(stats.binomtest(errors, cases).proportion_ci())
    )


def test_at_the_promised_rate_the_evidence_is_a_fair_bet():
    every = np.array(list(np.ndindex((2,) * 8)), bool)
    chances = np.where(every, 0.2, 0.8).prod(1)
    assert chances @ np.exp(log_evidence(every, 0.2)) == pytest.approx(np.ones(8))


def test_looking_after_every_case_seldom_warns_falsely_and_catches_a_shift():
    random = np.random.default_rng(0)
    steady = simulation.audited(random, np.full((600, 2, 300), 0.05), 59)
    shifted = simulation.audited(random, np.full((100, 1, 60), 0.3), 59)
    assert (steady[:, -1] > 0).mean() < 0.05 < simulation.naive(random, 600, 300)
    assert (shifted[:, -1] > 0).mean() > 0.9


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_kappa_is_scikit_learns_and_its_interval_counts_patients(names):
    random = np.random.default_rng(0)
    first = random.choice(list(names), 60)
    second = np.where(random.random(60) < 0.3, random.choice(list(names), 60), first)
    pairs = list(zip(first, second, strict=True))
    once, copied = (cohens_kappa([[pair] * times for pair in pairs]) for times in (1, 12))
    assert once.value == pytest.approx(cohen_kappa_score(first, second))
    assert once.low < once.value < once.high
    assert copied == pytest.approx(once)


def test_a_few_pairs_that_agree_leave_kappa_in_doubt_and_one_answer_leaves_it_undefined():
    agreed = cohens_kappa([[("a", "a")], [("b", "b")]] * 2)
    assert (agreed.value, agreed.low < 0.3) == (1, True)
    assert cohens_kappa([[("a", "a")]] * 9) is None
