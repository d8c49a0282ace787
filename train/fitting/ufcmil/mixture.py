"""A two-component mixture of patch scores, fitted from slide labels alone.

Negative slides give the distribution of clean scores, and whatever positive slides have in excess
of it is lesion. Throughout, `negative` and `positive` are the scores of all patches of those
slides.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from skimage.filters import threshold_otsu

# Next to no lesion is taken to score below this quantile of the clean scores.
_CLEAN_QUANTILE = 0.75
_BINS, _STRATA, _ROUNDS = 256, 12, 30
# In standard deviations of the clean scores.
_LOG_SLOPE, _USUAL_LOG_SLOPE, _SHIFT = (-1, 2), 0.5, (-30, 10)
# The positive slides' share of clean patches: up to the first, lesion is extensive; from the
# second on, it is focal.
_EXTENSIVE, _FOCAL = 0.6, 0.9
# How far the positive slides' upper scores, by Otsu's threshold, lie above the clean ones when
# separability is 0, and when it is 1; in standard deviations of the clean scores.
_NOISY, _CLEAR = 3.5, 6.0
_TINY = 1e-6


class LesionMixture(NamedTuple):
    """Linear log-odds of lesion, and the chance that a clean patch is on a positive slide."""

    slope: float
    shift: float
    clean_on_positive: float

    def probability(self, scores: np.ndarray) -> np.ndarray:
        """The probability of lesion for a patch of any slide."""
        return expit(self.slope * scores.astype(np.float64) + self.shift)

    def on_positive_slide(self, scores: np.ndarray) -> np.ndarray:
        """The probability of lesion for a patch that is known to lie on a positive slide."""
        lesion = self.probability(scores)
        return lesion / (lesion + (1 - lesion) * self.clean_on_positive)


def clean_share(negative: np.ndarray, positive: np.ndarray) -> float:
    """The clean share of the positive slides' patches, by Storey's estimate."""
    limit = np.quantile(negative, _CLEAN_QUANTILE)
    return float(np.clip(np.mean(positive <= limit) / np.mean(negative <= limit), 0.001, 0.999))


def binned(scores: np.ndarray, *weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bin scores for a fast fit. Return each bin's mean, and `[bins, len(weights)]` sums."""
    bins = ((scores - scores.min()) * (_BINS / (np.ptp(scores) + _TINY))).astype(int)
    counts = np.bincount(bins)
    sums = np.stack([np.bincount(bins, each) for each in (scores, *weights)], 1)[counts > 0]
    return sums[:, 0] / counts[counts > 0], sums[:, 1:]


def fit_mixture(negative: np.ndarray, positive: np.ndarray) -> LesionMixture:
    """Fit p = P(lesion | score), using P(positive slide | score) = p + (1 - p) c.

    c, the chance that a clean patch lies on a positive slide, follows from `clean_share`. Left
    free, it could not be told from a p that is the same at every score.
    """
    clean = clean_share(negative, positive) * len(positive)
    c, centre, spread = clean / (clean + len(negative)), negative.mean(), negative.std() + _TINY
    on_positive = np.arange(len(negative) + len(positive)) >= len(negative)
    scores, counts = binned(np.concatenate([negative, positive]), ~on_positive, on_positive)

    def loss(values: np.ndarray) -> float:
        log_clean = log_expit(-np.exp(values[0]) * (scores - centre) / spread - values[1])
        likelihood = counts[:, 0] @ log_clean + counts[:, 1] @ np.log1p((c - 1) * np.exp(log_clean))
        return float(5 * (values[0] - _USUAL_LOG_SLOPE) ** 2 - likelihood)

    # From a poor start, the first step lands where nothing is lesion and the loss is flat.
    start = min((np.array([_USUAL_LOG_SLOPE, shift]) for shift in range(*_SHIFT)), key=loss)
    log_slope, shift = minimize(loss, start, bounds=[_LOG_SLOPE, _SHIFT]).x
    slope = np.exp(log_slope) / spread
    return LesionMixture(float(slope), float(shift - slope * centre), c)


def focality(clean: float) -> float:
    """How focal lesions are, from 0 to 1, given the `clean` share of positive slides."""
    return float(np.interp(clean, (_EXTENSIVE, _FOCAL), (0, 1)))


def separability(negative: np.ndarray, positive: np.ndarray) -> float:
    """How well single patches' scores separate lesion: from 0, to 1 if they need no context."""
    upper = positive[positive >= threshold_otsu(positive)]
    separation = float((upper.mean() - negative.mean()) / (negative.std() + _TINY))
    return float(np.interp(separation, (_NOISY, _CLEAR), (0, 1)))


def refine_near_lesions(
    negative: np.ndarray, own: np.ndarray, from_neighbours: np.ndarray, at_most: np.ndarray
) -> np.ndarray:
    """Lower the lesion probabilities, `at_most`, of clean patches that lie next to lesion.

    Smoothing raises such a patch's score, but its `own` score is still like those of `negative`
    slides. So the patches are stratified by what they get `from_neighbours`, and each stratum's
    share of lesion is fitted to their own scores by expectation maximisation.
    """
    edges = _edges(own, at_most)
    own_bin = np.searchsorted(edges, own)
    stratum = np.searchsorted(_edges(from_neighbours, at_most), from_neighbours)
    if_clean = np.bincount(np.searchsorted(edges, negative), minlength=_STRATA) + 0.5
    if_clean, sizes = (if_clean / if_clean.sum())[own_bin], np.bincount(stratum).clip(1)
    lesion = 0.9 * at_most  # a share of 1 would never fall
    for _ in range(_ROUNDS):
        share = (np.bincount(stratum, lesion) / sizes)[stratum]
        if_lesion = share * (np.bincount(own_bin, lesion) / (lesion.sum() + _TINY))[own_bin]
        lesion = np.minimum(at_most, if_lesion / (if_lesion + (1 - share) * if_clean + _TINY**2))
    return lesion


def _edges(values: np.ndarray, lesion: np.ndarray) -> np.ndarray:
    """Quantiles in which the lesion, however rare, weighs as much as all patches."""
    weights = lesion / (lesion.sum() + _TINY) + 1 / len(values)
    steps = np.arange(1, _STRATA) / _STRATA
    return np.quantile(values, steps, weights=weights, method="inverted_cdf")
