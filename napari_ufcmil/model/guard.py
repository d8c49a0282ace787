"""Which patches a round of teaching may lower, so that it does not erase lesion.

A patch must be nearer to an example of clean tissue than to any known lesion. That alone loses
kinds of lesion that no example shows, so its surroundings must also be close to a clean example's.
An example reaches further on its own slide, where the reader sees what it does.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse

from ..base.container import Arrays
from ..base.device import usable_cores
from ..slide.tree import PatchLevel

_STEPS, _TELLING = 3, 32
# Two computers' features of one patch lie closer than this.
_SAME_PATCH = 2e-3
_BLOCK = 128


def averaging(finest: PatchLevel, log_odds: np.ndarray, rows: np.ndarray) -> sparse.csr_array:
    """`[rows, N]`: the weights of a mean over these patches' surroundings.

    Patches that the model takes for lesion are averaged only with each other, and so is the rest.
    """
    around, probable = finest.neighbours(), log_odds > 0
    linked = (around >= 0) & (probable[around] == probable[:, None])
    own = np.nonzero(linked)[0]
    weights = 1 / linked.sum(1, np.float32)[own]
    step = sparse.csr_array((weights, (own, around[linked])), shape=(len(around),) * 2)
    mean = step[rows]
    for _ in range(_STEPS - 1):
        mean = mean @ step
    return mean


@dataclass(frozen=True, eq=False)
class Guard:
    """The examples that bound one round of teaching, after a `projection`, `[D, P]`.

    `clean`, `[M, P]`, have their `surroundings`, `[M, P]`. `lesion` is `[L, P]`, and may be empty.
    `reach` holds the squared distance between surroundings that counts as close: on other slides,
    and on the example's own.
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
        # A few directions are enough to know a patch again.
        at_home = _nearest(self.clean[:, :_TELLING], slide[:, :_TELLING].copy()) < _SAME_PATCH / 4
        close = np.zeros(len(patches), bool)
        for examples, reach in zip((~at_home, at_home), self.reach, strict=True):
            close |= _nearest(surroundings, self.surroundings[examples]) < reach
        near = patches[close]
        close[close] = _nearest(near, self.clean) <= _nearest(near, self.lesion) + _SAME_PATCH
        return close

    def to_arrays(self, prefix: str) -> Arrays:
        return {f"{prefix}guard.{name}": array for name, array in vars(self).items()}

    @classmethod
    def taken_from(cls, arrays: Arrays, prefix: str, feature_dim: int) -> Self | None:
        """Take it out of a model file's arrays. Raises ValueError or KeyError if it is unsound."""
        names = [f"{prefix}guard.{each.name}" for each in fields(cls)]
        if names[0] not in arrays:
            return None
        guard = cls(*map(arrays.pop, names))
        (clean, width), (lesion, _) = guard.clean.shape, guard.lesion.shape
        shapes = [(feature_dim, width), (clean, width), (clean, width), (lesion, width), (2,)]
        if [each.shape for each in vars(guard).values()] != shapes or clean + lesion > 2**14:
            raise ValueError
        return guard


def _nearest(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each row's squared distance from the nearest of the points, or infinity without any."""
    halves = np.square(points).sum(1) / 2

    def of_block(block: np.ndarray) -> np.ndarray:
        near = block @ points.T
        near -= halves
        return np.square(block).sum(1) - 2 * near.max(1, initial=-np.inf)

    with ThreadPoolExecutor(usable_cores()) as pool:
        return np.concatenate(
            [*pool.map(of_block, np.split(rows, range(_BLOCK, len(rows), _BLOCK)))]
        )
