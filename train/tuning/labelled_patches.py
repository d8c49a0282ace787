"""Labelled patches in memory, and the measure of their stain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The pixels that are kept in memory for tuning. More patches than that are sampled.
MOST_BYTES = 1500 * 10**6
_STAINED_DENSITY = 0.15
_STAIN_GROUPS = 200


@dataclass(frozen=True, eq=False)
class LabelledPatches:
    """Labelled patches: `[N, side, side, 3]` uint8 `pixels`, and `[N]` class indices."""

    pixels: np.ndarray
    labels: np.ndarray

    @cached_property
    def stains(self) -> np.ndarray:
        return np.array(list(map(stain_of, self.pixels)))

    def only(self, chosen: np.ndarray) -> "LabelledPatches":
        part = LabelledPatches(self.pixels[chosen], self.labels[chosen])
        vars(part)["stains"] = self.stains[chosen]  # which are slow to measure again
        return part

    def held_out(self, share: float, seed: int) -> np.ndarray:
        """Mask about `share` of each class, in clusters of stain that stand in for slides."""
        from sklearn.cluster import KMeans  # slow to import, and `fit` does not need it

        count = min(_STAIN_GROUPS, len(np.unique(self.stains, axis=0)))
        groups = KMeans(count, random_state=seed).fit_predict(self.stains)
        turns = np.random.default_rng(seed).permutation(count)[groups]
        chosen = np.zeros(len(turns), bool)
        for label in np.unique(self.labels):
            own = np.flatnonzero(self.labels == label)
            chosen[own[np.argsort(turns[own], kind="stable")][: round(share * len(own))]] = True
        return chosen


def capacity(side_px: int) -> int:
    """The number of patches of this size that fit in `MOST_BYTES`."""
    return MOST_BYTES // (3 * side_px**2)


def stain_of(pixels: np.ndarray) -> np.ndarray:
    """The mean optical density of the stained pixels, scaled to sum to 1."""
    density = -np.log((pixels.reshape(-1, 3) + 1.0) / 257)
    grey = density.mean(1)
    stained = density[grey >= min(_STAINED_DENSITY, grey.max())].mean(0)
    return stained / stained.sum()
