"""The constraint on which patches a kernel correction may lower, so that it erases no lesion.

A patch must be nearer to a clean example than to any lesion example. That alone would miss kinds of
lesion that no example shows, so the mean of its neighbourhood must also be close to a clean
example's. The radius is larger on the example's own slide, where the reader sees the effect.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse

from ..base.device import usable_cores
from ..base.file_format import Arrays
from ..slide.tree import PatchLevel

_AVERAGING_STEPS, _MATCHING_DIMENSIONS = 3, 32
# Two computers' features of one patch lie closer than this.
_SAME_PATCH = 2e-3
_BLOCK = 128


def neighbourhood_average(
    finest: PatchLevel, log_odds: np.ndarray, rows: np.ndarray
) -> sparse.csr_array:
    """The sparse `[len(rows), N]` matrix that averages over each row's neighbourhood.

    `log_odds`, `[N]`, split the patches into predicted lesion and the rest, and the average never
    crosses from one to the other.
    """
    around, probable = finest.neighbours(), log_odds > 0
    linked = (around >= 0) & (probable[around] == probable[:, None])
    own = np.nonzero(linked)[0]
    weights = 1 / linked.sum(1, np.float32)[own]
    step = sparse.csr_array((weights, (own, around[linked])), shape=(len(around),) * 2)
    mean = step[rows]
    for _ in range(_AVERAGING_STEPS - 1):
        mean = mean @ step
    return mean


@dataclass(frozen=True, eq=False)
class LoweringConstraint:
    """The examples that constrain one kernel correction, after a `[D, P]` `projection`.

    `clean` and their neighbourhood means, `surroundings`, are `[M, P]`. `lesion` is `[L, P]`, and
    may be empty. `reach` holds two squared radii around those means: for other slides, and for the
    example's own. The fields' names are keys of the model file.
    """

    projection: np.ndarray
    clean: np.ndarray
    surroundings: np.ndarray
    lesion: np.ndarray
    reach: np.ndarray

    def allows(
        self, patches: np.ndarray, surroundings: np.ndarray, slide: np.ndarray
    ) -> np.ndarray:
        """Which of `[N, P]` patches may be lowered. `slide` holds all patches of their slide."""
        # A few directions are enough to recognise a patch.
        few = np.s_[:, :_MATCHING_DIMENSIONS]
        on_this_slide = _distance_to_nearest(self.clean[few], slide[few].copy()) < _SAME_PATCH / 4
        close = np.zeros(len(patches), bool)
        for examples, reach in zip((~on_this_slide, on_this_slide), self.reach, strict=True):
            close |= _distance_to_nearest(surroundings, self.surroundings[examples]) < reach
        to_clean = _distance_to_nearest(patches[close], self.clean)
        close[close] = to_clean <= _distance_to_nearest(patches[close], self.lesion) + _SAME_PATCH
        return close

    def to_arrays(self, prefix: str) -> Arrays:
        return {f"{prefix}guard.{name}": array for name, array in vars(self).items()}

    @classmethod
    def pop_from(cls, arrays: Arrays, prefix: str, feature_dim: int) -> Self | None:
        """Remove and return it from a model's arrays. Bad ones raise ValueError or KeyError."""
        names = [f"{prefix}guard.{each.name}" for each in fields(cls)]
        if names[0] not in arrays:
            return None
        found = cls(*map(arrays.pop, names))
        (clean, width), (lesion, _) = found.clean.shape, found.lesion.shape
        shapes = [(feature_dim, width), (clean, width), (clean, width), (lesion, width), (2,)]
        if [each.shape for each in vars(found).values()] != shapes or clean + lesion > 2**14:
            raise ValueError
        return found


def _distance_to_nearest(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each row's squared distance from the nearest of the points, or infinity without any."""
    halves = np.square(points).sum(1) / 2

    def of_block(block: np.ndarray) -> np.ndarray:
        near = block @ points.T
        near -= halves
        return np.square(block).sum(1) - 2 * near.max(1, initial=-np.inf)

    blocks = np.split(rows, range(_BLOCK, len(rows), _BLOCK))
    with ThreadPoolExecutor(usable_cores()) as pool:
        return np.concatenate([*pool.map(of_block, blocks)])
