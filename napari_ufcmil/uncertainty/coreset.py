"""Patch-level outlier detection by the distance to the nearest of a sample of training patches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .mahalanobis import WARNING_LEVEL

_POINTS, _NEAREST, _DIRECTIONS, _SHRINKAGE = 768, 5, 128, 0.1
_BLOCK = 4096


class Coreset(NamedTuple):
    """A sample of one level's training patches, over their first K features.

    `points` is `[M, P]`: the patches less their `mean`, `[K]`, after a whitening `projection`,
    `[K, P]`. A patch that lies further from them than `limit`, `[1]`, is unfamiliar.
    """

    mean: np.ndarray
    projection: np.ndarray
    points: np.ndarray
    limit: np.ndarray

    @property
    def is_valid(self) -> bool:
        return (
            self.projection.ndim == self.points.ndim == 2
            and self.points.size > 0
            and self.projection.shape == (*self.mean.shape, self.points.shape[1])
            and self.limit.shape == (1,)
        )

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Return the mean distance of each of `[N, D]` patches from its nearest points, `[N]`."""
        nearest, lengths = min(_NEAREST, len(self.points)), np.square(self.points).sum(1)
        found = []
        for block in np.split(features, range(_BLOCK, len(features), _BLOCK)):
            projected = (block[:, : len(self.mean)] - self.mean) @ self.projection
            to_all = lengths - 2 * projected @ self.points.T
            squares = np.partition(to_all, nearest - 1)[:, :nearest]
            found.append(np.sqrt((squares + np.square(projected).sum(1)[:, None]).clip(0)).mean(1))
        return np.concatenate(found)

    def with_limit_for(self, slides: Sequence[np.ndarray]) -> "Coreset":
        """Raise the limit until 95% of these slides' patches are within it. Slides count alike."""
        weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in slides])
        distances = self.distances(np.concatenate(slides))
        usual = np.quantile(distances, 1 - WARNING_LEVEL, weights=weights, method="inverted_cdf")
        return self._replace(limit=np.maximum(self.limit, np.float32(usual)))


def fit_coreset(patches: np.ndarray, random: np.random.Generator) -> Coreset:
    """Fit a coreset to a sample of training patches, `[N, K]`. Its limit is still 0."""
    mean = patches.mean(0, np.float64)
    variance = np.square(patches - mean).mean(0)
    spread = np.sqrt(np.maximum(variance, 0.01 * variance.mean()) + 1e-12)
    standard = (patches - mean) / spread
    variances, directions = np.linalg.eigh(standard.T @ standard / len(patches))
    whitening = (directions / np.sqrt(variances.clip(0) + _SHRINKAGE))[:, -_DIRECTIONS:]
    points = random.permutation(standard)[:_POINTS] @ whitening
    parts = (mean, whitening / spread[:, None], points, np.zeros(1))
    return Coreset(*(part.astype(np.float32) for part in parts))
