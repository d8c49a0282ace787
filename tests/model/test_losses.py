from math import log

import numpy as np
import pytest
import torch
from scipy.special import softmax

from napari_ufcmil.networks.losses import patch_wise_loss, soft_cross_entropy
from ufcmil_train.fitting.label_smoothing import srls_epsilon
from ufcmil_train.fitting.temperature import fit_temperature, tempered_log_loss


def logits(*rows):
    return torch.tensor(rows).log()


def bag_loss(patches, label, negative):
    return patch_wise_loss(torch.tensor([patches]), torch.tensor([label]), negative, 0.49).item()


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
    patches = [(1 - p, p) for p in lesion]
    assert bag_loss(patches, label, 0) == pytest.approx(expected, abs=1e-6)
    assert bag_loss([*patches, (0, 0)], label, 0) == pytest.approx(expected, abs=1e-6)


def test_patch_wise_loss_one_against_the_rest():
    patches = [(0.79, 0.11, 0.1), (0.1, 0.31, 0.59)]
    own_missing, other_shown, first_shown = 0.2, 0.1 / 2, 0.3 / 2
    assert bag_loss(patches, 1, 0) == pytest.approx(own_missing + other_shown)
    assert bag_loss(patches, 1, None) == pytest.approx(own_missing + other_shown + first_shown)


def test_srls_by_hand():
    # First level: means 0.2, 0.4, 0.6 scale to 0, 0.5, 1; deviations 0, 0.4, 0.1 to 0, 1, 0.25.
    # Second level: constant, so 0.
    slides = [([0.2], [0.5, 0.7]), ([0.0, 0.8], [0.5, 0.7]), ([0.5, 0.7], [0.5, 0.7])]
    epsilon = srls_epsilon(([np.array(level) for level in s] for s in slides), 0.1)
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
