from math import log

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from napari_ufcmil.model.heads import LocalOutput
from napari_ufcmil.model.losses import local_head_loss, patch_wise_loss, soft_cross_entropy
from ufcmil_train.cohort.annotations.grid import PatchShares
from ufcmil_train.fitting.attention.map_scale import follow, undo_bias
from ufcmil_train.fitting.attention.pseudo_labels import pseudo_labels
from ufcmil_train.fitting.srls import smoothing_factors
from ufcmil_train.fitting.temperature import fit_temperature, tempered_log_loss


def logits(*rows):
    return torch.tensor(rows).log()


def test_smoothed_cross_entropy_by_hand():
    # Eq. 10 with ε = 0.1 gives the target (0.05, 0.95).
    expected = -0.05 * log(0.2) - 0.95 * log(0.8)
    assert soft_cross_entropy(logits(0.2, 0.8), 1, 0.1) == pytest.approx(expected)
    assert soft_cross_entropy(logits(0.2, 0.8), 1) == pytest.approx(-log(0.8))


@pytest.mark.parametrize(
    ("lesion", "label", "expected"),
    [
        ((0.1, 0.49, 0.69, 0.89), 0, (0.2 + 0.4) / 4),
        ((0.1, 0.4), 0, 0),
        ((0.1, 0.31), 1, 0.2),
        ((0.1, 0.52), 1, 0),
    ],
)
def test_patch_wise_loss_by_hand(lesion, label, expected):
    patches = logits(*[(1 - p, p) for p in lesion])
    assert patch_wise_loss(patches, label, 0, 0.49) == pytest.approx(expected, abs=1e-6)


def test_patch_wise_loss_one_against_the_rest():
    patches = logits((0.79, 0.11, 0.1), (0.1, 0.31, 0.59))
    own_missing, other_shown, first_shown = 0.2, 0.1 / 2, 0.3 / 2
    assert patch_wise_loss(patches, 1, 0, 0.49) == pytest.approx(own_missing + other_shown)
    without_negative = own_missing + other_shown + first_shown
    assert patch_wise_loss(patches, 1, None, 0.49) == pytest.approx(without_negative)


def test_local_head_loss_by_hand():
    patches = logits((0.5, 0.5), (0.25, 0.75))
    output = LocalOutput(patches, logits(0.4, 0.6))
    assert local_head_loss(output, 1, 0) == pytest.approx(-log(0.6))
    assert local_head_loss(output, 0, 0) == pytest.approx(
        -log(0.4) - 5 * (log(0.5) + log(0.25)) / 2
    )
    assert local_head_loss(output, 0, None) == pytest.approx(-log(0.4))


def test_annotated_patches_count_by_their_shares():
    output = LocalOutput(logits((0.5, 0.5), (0.25, 0.75)), logits(0.4, 0.6))
    shares = PatchShares(np.array([0, 0.5]), np.array([0, 0.25]))
    on_patches = (0.5 * log(0.75) + 0.25 * log(0.25)) / 2
    assert local_head_loss(output, 1, 0, shares) == pytest.approx(-log(0.6) - 5 * on_patches)
    assert local_head_loss(output, 1, None, shares) == pytest.approx(-log(0.6) - 5 * log(0.75) / 4)


def test_pseudo_labels_by_hand():
    first, second = pseudo_labels([np.array([-9.0, -8, -2, -1, 1, 2]), np.array([-7.0, -3, 3, 4])])
    assert (np.flatnonzero(first.clean).tolist(), first.lesion.any()) == ([0, 1], False)
    assert (second.clean.tolist(), second.lesion.tolist()) == ([1, 0, 0, 0], [0, 0, 1, 1])
    assert not pseudo_labels([np.array([-2.0, -1])])[0].lesion.any()


def test_slide_labels_alone_recover_the_scale_and_half_the_shift_of_biased_scores():
    random = np.random.default_rng(0)
    lesion = (np.arange(1000) >= 300)[:, None] & (random.random((1000, 30)) < 0.5)
    share = lesion.mean()
    # For N(±1, 1) the true log-odds are 2 x plus the prior's.
    true = 2 * random.normal(2.0 * lesion - 1) + log(share / (1 - share))
    biased = (true - 3) / 0.4
    assert undo_bias(biased[:300], biased[300:]) == pytest.approx((0.4, 1.5), rel=0.15)


def test_a_coarse_level_is_rescaled_to_the_probabilities_below_it():
    scores = np.random.default_rng(0).normal(0, 5, (6, 3000))
    assert follow(scores, expit(0.3 * scores + 1)) == pytest.approx((0.3, 1), abs=1e-3)


def test_srls_by_hand():
    # First level: means 0.2, 0.4, 0.6 scale to 0, 0.5, 1; deviations 0, 0.4, 0.1 to 0, 1, 0.25.
    # Second level: constant, so 0.
    slides = [([0.2], [0.5, 0.7]), ([0.0, 0.8], [0.5, 0.7]), ([0.5, 0.7], [0.5, 0.7])]
    epsilon = smoothing_factors(([np.array(level) for level in s] for s in slides), 0.1)
    np.testing.assert_allclose(epsilon, [[0, 0], [0.075, 0], [0.0625, 0]])


@pytest.mark.parametrize("truth", [0.5, 1, 3])
def test_temperature_recovers_a_known_one(truth):
    random = np.random.default_rng(0)
    honest = random.normal(0, 1.5, (20_000, 3))
    labels = random.multinomial(1, softmax(honest, axis=1)).argmax(1)
    assert fit_temperature(honest * truth, labels) == pytest.approx(truth, rel=0.04)


def test_eight_right_answers_earn_90_percent_and_not_certainty():
    labels = np.array([0, 1] * 4)
    scores = 5 * np.eye(2)[labels]
    assert softmax(scores[0] / fit_temperature(scores, labels))[0] == pytest.approx(0.9, abs=1e-3)
    assert tempered_log_loss(scores, labels) == pytest.approx(-log(0.9), abs=1e-3)
