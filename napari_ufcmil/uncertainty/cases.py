"""A patient's slides as one case: its score, and its prediction set."""

import numpy as np

from .probability import lesion_probability, softmax

_SMALLEST = 1e-300


def case_probabilities(slides: np.ndarray, negative: int | None) -> np.ndarray:
    """Of `[slides, C]`, the most suspicious slide's; without a negative class, mean log-odds."""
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


def called_positive(sets: np.ndarray, negative: int | None) -> np.ndarray:
    """Which of `[slides, C]` sets hold a single class, and not the negative one."""
    return (sets.sum(1) == 1) & (sets.argmax(1) != negative)


def with_unseen(members: np.ndarray, negative: int | None) -> np.ndarray:
    """Widen a set for tissue that was not seen. Lesion that was seen stays a finding."""
    return members | bool(negative is None or members[negative])
