"""Class weights for a cohort in which one class far outnumbers another."""

from collections.abc import Sequence

import numpy as np


def class_weights(labels: Sequence[int], classes: int, max_imbalance: float) -> np.ndarray | None:
    """Weights by which no class is outweighed by more than `max_imbalance`; None if none is.

    Their mean over the slides is 1.
    """
    counts = np.bincount(labels, minlength=classes).clip(1)
    weights = np.maximum(counts.max() / max_imbalance / counts, 1)
    return weights / weights[list(labels)].mean() if weights.max() > 1 else None
