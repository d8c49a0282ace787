"""Class weights that leave the probabilities calibrated.

Weighting a class's loss by w alone would teach the model odds that are w times too high. So the
loss is w_y · CE(z + log w, y), which is lowest where softmax(z) is the true probability.
"""

from collections.abc import Sequence

import numpy as np


def class_weights(labels: Sequence[int], classes: int, max_imbalance: float) -> np.ndarray | None:
    """Just enough that no class is outweighed by more than `max_imbalance`; None if none is.

    Their mean over the slides is 1.
    """
    counts = np.bincount(labels, minlength=classes).clip(1)
    weights = np.maximum(counts.max() / max_imbalance / counts, 1)
    return weights / weights[list(labels)].mean() if weights.max() > 1 else None
