"""Patch labels for positive slides without annotations, from the model's own surest scores."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit

from .annotations.grid import PatchShares

_CLEAN_SHARE = 0.3
_PATCHES_PER_SLIDE = 2000


def pseudo_labels(slides: Sequence[np.ndarray]) -> list[PatchShares]:
    """From the log-odds of lesion at one level, for the slides of one lesion class.

    The upper half of the patches that look like lesion are taken as lesion, however few they are.
    The lowest 30% of all are taken as clean: without them the head learns to tell patients apart,
    not tissue. Both are counted over all the slides, since one slide may be all lesion.
    """
    scores = np.concatenate(slides)
    suspicious = scores[scores > 0]
    high = np.median(suspicious) if suspicious.size else np.inf
    low = np.quantile(scores, _CLEAN_SHARE)
    return [PatchShares(each >= high, each < low) for each in slides]


def undo_bias(
    negative: Sequence[np.ndarray], positive: Sequence[np.ndarray]
) -> tuple[float, float]:
    """The scale a and shift b for log-odds z that were taught only by the surest lesion.

    Such scores rank well, but are too sure, and call much lesion clean. A patch is lesion with
    probability p = σ(a z + b), and a clean one lies on a positive slide with some probability c.
    So P(positive slide | z) = p + (1 - p) c, which slide labels alone can fit.
    """
    slides = [each[:: -(-len(each) // _PATCHES_PER_SLIDE)] for each in (*negative, *positive)]
    sizes = np.array([len(each) for each in slides])
    scores, weights = np.concatenate(slides, dtype=np.float64), np.repeat(1 / sizes, sizes)
    on_positive = np.repeat(np.arange(len(slides)) >= len(negative), sizes)

    def loss(values: np.ndarray) -> float:
        log_scale, shift, c_log_odds = values
        odds = np.exp(log_scale) * scores + shift
        clean = log_expit(-odds)
        if_positive = np.logaddexp(log_expit(odds), clean + log_expit(c_log_odds))
        likelihood = weights @ np.where(on_positive, if_positive, clean + log_expit(-c_log_odds))
        # Where the labels say little, as with rare lesions, the scores stay as they are.
        return float((log_scale / 0.5) ** 2 / 2 + (shift / 2) ** 2 / 2 - likelihood)

    log_scale, shift, _ = minimize(loss, np.zeros(3), bounds=[(-3, 0), (-20, 20), (-9, 9)]).x
    # Half, because the head knows these slides, and so takes some of their clean tissue for lesion.
    return float(np.exp(log_scale)), float(shift / 2)
