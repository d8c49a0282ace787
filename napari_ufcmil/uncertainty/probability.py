"""Probabilities and their entropy, in float64 so that confident scores do not tie at 1."""

import numpy as np
import scipy.special


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities of `[..., C]` logits."""
    return scipy.special.softmax(logits.astype(np.float64), axis=-1)


def entropy(probabilities: np.ndarray) -> np.ndarray:
    """Return the normalised entropy of `[..., C]`: 0 for a certain class, and 1 for uniform."""
    bits = -(probabilities * np.log2(np.maximum(probabilities, 1e-300))).sum(axis=-1)
    return np.clip(bits / np.log2(probabilities.shape[-1]), 0.0, 1.0) + 0.0


def lesion_probability(probabilities: np.ndarray, negative: int) -> np.ndarray:
    """Return 1 - p(negative), summed from the other classes to keep small values exact."""
    return np.delete(probabilities, negative, axis=-1).sum(axis=-1)
