"""Out-of-distribution detection: which patches and slides are unlike the training data."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..base.file_format import Arrays
from ..features.bag import Bag
from ..networks.shape import NetworkShape
from ..slide.tree import tissue_parents
from ..uncertainty.coreset import Coreset
from ..uncertainty.mahalanobis import MAX_UNFAMILIAR_SHARE, MahalanobisReference

_REFERENCE = ("reference.mean", "reference.whitening")
_BLOCK = 4096
_USUAL, _PROBES = "reference.usual", "unfamiliar.probes"


class OutlierScore(NamedTuple):
    """A slide's distance from the training slides, and its `[N]` unfamiliar finest patches."""

    distance: float | None = None
    patches: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class OutlierDetector:
    """Detects outliers by their distance from the training data in feature space.

    reference     the distribution of the training slides' mean features
    coresets      each level's representative training patches; none in model format 5
    usual         the validation slides' median of each of the two `measures`
    probes        `[levels, D + 1]` linear classifiers of tissue that was outlined as unfamiliar
    """

    reference: MahalanobisReference
    coresets: tuple[Coreset, ...] = ()
    usual: np.ndarray | None = None
    probes: np.ndarray | None = None

    def score(self, bag: Bag) -> OutlierScore:
        """Score a bag. A patch that is not encoded inherits its parent's result."""
        encoded_part = bag.pruned()
        features = encoded_part.features
        has_finest = len(features) == len(bag.tree)
        if self.usual is None:
            return OutlierScore(self.reference.distance(features[-1]) if has_finest else None)
        usable, finest = bag.usable, len(bag.tree) - 1
        distance, unfamiliar = None, np.zeros(len(usable[0]), bool)
        for n, coreset in enumerate(self.coresets):
            if n:
                unfamiliar = unfamiliar[tissue_parents(bag.tree, n)]
            if n < len(features) and (n == finest or not bag.complete):
                distances = coreset.distances(features[n])
                beyond = distances > coreset.limit
                unfamiliar[usable[n]] = beyond | self._probe_marks(encoded_part, n)
                distance = self.distance(features[n], distances) if n == finest else None
        return OutlierScore(distance, unfamiliar)

    def _probe_marks(self, bag: Bag, level: int) -> np.ndarray:
        """Which patches a level's probe marks, by the mean over each one's neighbourhood."""
        features = bag.features[level]
        if self.probes is None:
            return np.zeros(len(features), bool)
        weights, bias = self.probes[level, :-1], self.probes[level, -1]
        blocks = np.split(features, range(_BLOCK, len(features), _BLOCK))
        own = np.concatenate([block @ weights + bias for block in blocks])
        around = bag.tree[level].neighbours()
        return (own[around] * (around >= 0)).sum(1) > 0

    def distance(self, finest: np.ndarray, distances: np.ndarray) -> float:
        """The larger of a slide's two `measures`, each divided by its usual value."""
        return float((self.measures(finest, distances) / self.usual).max())

    def measures(self, finest: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """The distance of a slide's mean feature, and a high quantile of its patches'.

        `finest` is `[N, D]` features, and `distances` their `[N]` distances from the coreset.
        Neither measure depends on a coreset's limit, so that calibration may move it.
        """
        high_distance = np.quantile(distances, 1 - MAX_UNFAMILIAR_SHARE)
        return np.array([self.reference.distance(finest), high_distance], np.float32)

    def to_arrays(self) -> Arrays:
        arrays = dict(zip(_REFERENCE, self.reference, strict=True))
        for level, coreset in enumerate(self.coresets):
            arrays |= dict(zip(_coreset_names(level), coreset, strict=True))
        optional = {_USUAL: self.usual, _PROBES: self.probes}
        return arrays | {name: each for name, each in optional.items() if each is not None}

    @classmethod
    def pop_from(cls, arrays: Arrays, network: NetworkShape) -> Self | None:
        """Remove and return it from a model's arrays. Bad ones raise ValueError or KeyError."""
        if not any(name in arrays for name in _REFERENCE):
            return None
        mean, whitening = map(arrays.pop, _REFERENCE)
        usual, probes = arrays.pop(_USUAL, None), arrays.pop(_PROBES, None)
        levels = range(0 if usual is None else network.levels)
        coresets = tuple(Coreset(*map(arrays.pop, _coreset_names(level))) for level in levels)
        if not (
            mean.ndim == 1
            and mean.size <= network.feature_dim
            and whitening.shape == mean.shape * 2
            and (usual is None or (usual.shape == (2,) and (usual > 0).all()))
            and (probes is None or probes.shape == (network.levels, network.feature_dim + 1))
            and all(each.is_valid and each.mean.shape == mean.shape for each in coresets)
        ):
            raise ValueError
        return cls(MahalanobisReference(mean, whitening), coresets, usual, probes)


def _coreset_names(level: int) -> list[str]:
    return [f"coreset.{level}.{name}" for name in Coreset._fields]
