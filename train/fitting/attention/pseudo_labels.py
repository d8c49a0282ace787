"""Patch labels for positive slides without annotations, from the model's own surest scores."""

from collections.abc import Sequence

import numpy as np

from ...cohort.annotations.grid import PatchShares

_CLEAN_SHARE = 0.3


def pseudo_labels(slides: Sequence[np.ndarray]) -> list[PatchShares]:
    """Label patches by their log-odds of lesion, for one level and one lesion class.

    The upper half of the patches that look like lesion are taken as lesion, however few they are.
    The lowest 30% of all are taken as clean: without them the head learns to tell patients apart,
    not tissue. Both are counted over all the slides, since one slide may be all lesion.
    """
    scores = np.concatenate(slides)
    suspicious = scores[scores > 0]
    high = np.median(suspicious) if suspicious.size else np.inf
    low = np.quantile(scores, _CLEAN_SHARE)
    return [PatchShares(each >= high, each < low) for each in slides]
