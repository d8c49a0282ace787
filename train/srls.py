"""Sample- and resolution-wise label smoothing (Eq. 9)."""

from collections.abc import Iterable, Sequence

import numpy as np


def smoothing_factors(entropies: Iterable[Sequence[np.ndarray]], smoothing: float) -> np.ndarray:
    """ε, `[slides, levels]`, from each training slide's patch entropies at each level.

    ε = smoothing · (mean + std) / 2, each min-max scaled over the slides.
    """
    moments = np.array([[(level.mean(), level.std()) for level in slide] for slide in entropies])
    above_lowest = moments - moments.min(axis=0)
    spread = above_lowest.max(axis=0)
    scaled = np.divide(above_lowest, spread, out=np.zeros_like(moments), where=spread > 0)
    return smoothing * scaled.mean(axis=-1)
