"""A scale a and shift b for each level's log-odds z, where only the surest lesion taught them.

Such scores rank patches well, but are too sure, and call much lesion clean.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit

_PATCHES_PER_SLIDE = 2000
_LOG_SCALE, _SHIFT = (-3, 0), (-20, 20)


def undo_bias(
    negative: Sequence[np.ndarray], positive: Sequence[np.ndarray]
) -> tuple[float, float]:
    """Fit the finest level's scale and shift, from slide labels alone.

    A patch is lesion with probability p = σ(a z + b), and a clean one lies on a positive slide
    with some probability c. So P(positive slide | z) = p + (1 - p) c.
    """
    slides = [*negative, *positive]
    scores, weights = _sample(slides), _weights(slides)
    on_positive = _sample([np.full(len(z), n >= len(negative)) for n, z in enumerate(slides)])

    def loss(values: np.ndarray) -> float:
        log_scale, shift, c_log_odds = values
        odds = np.exp(log_scale) * scores + shift
        clean = log_expit(-odds)
        if_positive = np.logaddexp(log_expit(odds), clean + log_expit(c_log_odds))
        likelihood = weights @ np.where(on_positive, if_positive, clean + log_expit(-c_log_odds))
        # Where the labels say little, as with rare lesions, the scores stay as they are.
        return float((log_scale / 0.5) ** 2 / 2 + (shift / 2) ** 2 / 2 - likelihood)

    log_scale, shift, _ = minimize(loss, np.zeros(3), bounds=[_LOG_SCALE, _SHIFT, (-9, 9)]).x
    # Half, because the head knows these slides, and so takes some of their clean tissue for lesion.
    return float(np.exp(log_scale)), float(shift / 2)


def follow(log_odds: Sequence[np.ndarray], finer: Sequence[np.ndarray]) -> tuple[float, float]:
    """Fit a coarser level's σ(a z + b) to the mean lesion probability below each patch."""
    scores, targets, weights = _sample(log_odds), _sample(finer), _weights(log_odds)

    def loss(values: np.ndarray) -> float:
        odds = np.exp(values[0]) * scores + values[1]
        return float(-weights @ (targets * log_expit(odds) + (1 - targets) * log_expit(-odds)))

    log_scale, shift = minimize(loss, np.zeros(2), bounds=[_LOG_SCALE, _SHIFT]).x
    return float(np.exp(log_scale)), float(shift)


def _thinned(values: np.ndarray) -> np.ndarray:
    return values[:: -(-len(values) // _PATCHES_PER_SLIDE)]


def _sample(slides: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(map(_thinned, slides)), dtype=np.float64)


def _weights(slides: Sequence[np.ndarray]) -> np.ndarray:
    """Weights by which slides count alike, whatever their size."""
    sizes = np.array([len(_thinned(values)) for values in slides])
    return np.repeat(1 / sizes, sizes)
