"""Combines the scores and prediction sets of one patient's slides into those of the case.

`negative` is always the index of the negative class.
"""

import numpy as np

from .conformal import Calibration
from .probability import lesion_probability, softmax
from .quantiles import as_fraction, conformal_threshold

_SMALLEST = 1e-300


def case_probabilities(slides: np.ndarray, negative: int | None) -> np.ndarray:
    """Reduce `[slides, C]` to the most suspicious slide; without `negative`, to mean log-odds."""
    if negative is None:
        return softmax(np.log(np.maximum(slides, _SMALLEST)).mean(0))
    return slides[lesion_probability(slides, negative).argmax()]


def joined_set(sets: np.ndarray, negative: int | None) -> np.ndarray:
    """Join `[slides, C]` sets: negative stays only if every slide allows it, others if any does."""
    sets = sets | ~sets.any(1, keepdims=True)  # a slide that no class fits excludes none
    members = sets.any(0)
    if negative is not None:
        members[negative] = sets[:, negative].all()
    return members


def excludes_negative(
    calibration: Calibration, probabilities: np.ndarray, negative: int, slides: int
) -> bool:
    """Whether a slide's `[C]` probabilities exclude the negative class at α / `slides`.

    By Bonferroni's inequality, at most α of healthy cases of so many slides have such a slide.
    """
    alpha = as_fraction(calibration.alpha) / slides
    threshold = conformal_threshold(calibration.class_scores[negative], alpha)
    return bool(1 - probabilities[negative] > threshold)


def never_negative(members: np.ndarray, negative: int | None) -> np.ndarray:
    """Widen a set that allows the negative class to all classes. A positive set is unchanged."""
    return members | bool(negative is None or members[negative])
