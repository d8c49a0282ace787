"""Metrics under many weightings of the slides at once, for a bootstrap over patients.

`weights` is `[draws, slides]` and counts how often each slide is drawn. The result is `[draws]`,
and NaN for a draw that cannot give the metric. scikit-learn would take a call for each draw.
"""

from collections.abc import Sequence

import numpy as np

BINS = 10


def patient_draws(patients: Sequence[np.ndarray], draws: int, seed: int) -> list[np.ndarray]:
    """Resample patients. Return weights for each list of slides, given as its patients' ids."""
    everyone = np.unique(np.concatenate(patients))
    chances = np.full(len(everyone), 1 / len(everyone))
    counts = np.random.default_rng(seed).multinomial(len(everyone), chances, draws).astype(float)
    return [counts[:, np.searchsorted(everyone, each)] for each in patients]


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _ratio(weights @ values, weights.sum(1))


def auc(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean one-against-the-rest AUC, which for two classes is the usual one."""
    classes = range(probabilities.shape[1])
    scored = classes[1:] if len(classes) == 2 else classes
    return np.mean([_binary_auc(probabilities[:, c], labels == c, weights) for c in scored], 0)


def bin_of(confidence: np.ndarray) -> np.ndarray:
    """Each confidence's bin, of ten equal ones that are closed at the top."""
    return np.searchsorted(np.arange(1, BINS) / BINS, confidence)


def calibration_error(confidence: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """ECE (Eq. 11). `right` may have a row for each draw."""
    by_bin = (weights * (right - confidence)) @ np.eye(BINS)[bin_of(confidence)]
    return _ratio(np.abs(by_bin).sum(1), weights.sum(1))


def recall_of_most_confident(
    probabilities: np.ndarray,
    labels: np.ndarray,
    negative: int | None,
    percent: int,
    weights: np.ndarray,
) -> np.ndarray:
    """R@k%: among the most confident predictions, the mean recall of the lesion classes there."""
    order = np.argsort(-probabilities.max(1), kind="stable")
    ranked, truth, predicted = weights[:, order], labels[order], probabilities[order].argmax(1)
    count = np.ceil(ranked.sum(1, keepdims=True) * percent / 100)
    top = np.diff(np.minimum(ranked.cumsum(1), count), prepend=0)
    lesions = [c for c in range(probabilities.shape[1]) if c != negative]
    recalls = np.array([mean(predicted == c, top * (truth == c)) for c in lesions])
    return _ratio(np.nansum(recalls, 0), np.isfinite(recalls).sum(0))


def _binary_auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a positive outscores a negative; a tie counts half."""
    order = np.argsort(scores)
    starts = np.unique(scores[order], return_index=True)[1]
    positives, negatives = (
        np.add.reduceat((weights * side)[:, order], starts, 1) for side in (positive, ~positive)
    )
    wins = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
    return _ratio(wins, positives.sum(1) * negatives.sum(1))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0)
