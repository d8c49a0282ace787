"""Sample- and resolution-wise label smoothing (Eq. 9)."""

from collections.abc import Iterable, Sequence

import numpy as np


def smoothing_factors(
    entropies: Iterable[Sequence[np.ndarray]], smoothing: float, with_std: bool = True
) -> np.ndarray:
    """ε, `[slides, levels]`, from each training slide's patch entropies at each level.

    ε = smoothing · (mean + std) / 2, each min-max scaled over the slides; or smoothing · mean.
    """
    moments = np.array([[(level.mean(), level.std()) for level in slide] for slide in entropies])
    return smoothing * min_max_scaled(moments)[..., : 1 + with_std].mean(axis=-1)


def min_max_scaled(values: np.ndarray) -> np.ndarray:
    """Scale to between 0 and 1 along the first axis. What is constant scales to 0."""
    above_lowest = values - values.min(axis=0)
    spread = above_lowest.max(axis=0)
    return np.divide(above_lowest, spread, out=np.zeros_like(values), where=spread > 0)
