"""Probabilities and their entropy, in float64 so that confident scores do not tie at 1."""

import numpy as np


def softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    weights = np.exp(shifted)
    return weights / weights.sum(axis=-1, keepdims=True)


def entropy(probabilities: np.ndarray) -> np.ndarray:
    """The entropy of `[..., C]`, in bits over log2 C, so 0 is certain and 1 is a toss-up."""
    bits = -(probabilities * np.log2(np.maximum(probabilities, 1e-300))).sum(axis=-1)
    return np.clip(bits / np.log2(probabilities.shape[-1]), 0.0, 1.0) + 0.0


def lesion_probability(probabilities: np.ndarray, negative: int) -> np.ndarray:
    """1 - p(negative), summed from the other classes to keep small values exact."""
    return np.delete(probabilities, negative, axis=-1).sum(axis=-1)
