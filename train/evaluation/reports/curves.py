"""The numbers behind a report's figures."""

import numpy as np

from ..predictions import Predictions
from ..weighted import BINS, bin_of


def confusion(predictions: Predictions) -> np.ndarray:
    """Slides by true class (rows) and most probable class (columns)."""
    one_hot = np.eye(predictions.probabilities.shape[1], dtype=int)
    return one_hot[predictions.labels].T @ one_hot[predictions.probabilities.argmax(1)]


def reliability(predictions: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of ECE's bins that holds a slide: their number, mean confidence and accuracy."""
    bins = bin_of(predictions.confidence)
    slides, confidence, right = (
        np.bincount(bins, values, BINS)
        for values in (None, predictions.confidence, predictions.right)
    )
    used = slides > 0
    return slides[used], confidence[used] / slides[used], right[used] / slides[used]


def accuracy_after_review(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """The share set aside, least confident first, and the accuracy on the others."""
    right = predictions.right[np.argsort(-predictions.confidence, kind="stable")]
    kept = np.arange(1, len(right) + 1)
    return (1 - kept / len(right))[::-1], (right.cumsum() / kept)[::-1]
