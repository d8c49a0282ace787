"""What a model was taught from outlines: a correction of its patches' log-odds of lesion.

    z = t s(e) + smoothed Σ_i a_i k(x, x_i)        k = exp(-n d² / 2) (1 - 0.75 b) + exp(-d² / 2) b

e is the model's own log-odds, or 0 without one, and s tames it where it is extreme. t is the trust
that is left in it. d is the distance from the taught example x_i. The breadth b is near 0 while
the examples are of one kind only, so that they move nothing but what looks very much like them.
A `Guard` says where z may be lower than s(e).
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from threadpoolctl import ThreadpoolController

from ..base.container import Arrays
from ..base.device import usable_cores
from ..features.bag import Bag
from ..slide.tree import tissue_parents
from .guard import Guard, averaging

_NARROW_LEFT = 0.25
_TAME_LOG_ODDS = 3.0
_SHARPNESS = 3
# Neighbours move a patch by so many log-odds at most, or they would erase a small lesion.
_SMOOTHING, _MOST_LENT = 0.55, 0.75
_BLOCK = 128  # so that its kernel stays in the processor's cache
HEAD_ARRAYS = ("mean", "scale", "directions", "points", "lengths", "weights", "mix")


_thread_pools = cache(ThreadpoolController)  # finding them takes longer than a small slide


def one_blas_thread() -> AbstractContextManager[object]:
    """NumPy's and SciPy's threads only wait for each other on matrices this small."""
    return _thread_pools().limit(limits=1, user_api="blas")


def tamed(log_odds: np.ndarray) -> np.ndarray:
    """Shrink extreme log-odds in their order, so that a stroke can overturn them."""
    return _TAME_LOG_ODDS * np.arcsinh(log_odds / _TAME_LOG_ODDS)


def evened(features: np.ndarray) -> np.ndarray:
    """The features' signed roots, in which rare large values count for less."""
    rows = features.astype(np.float32)
    return np.copysign(np.sqrt(np.abs(rows)), rows)


def log_odds(logits: np.ndarray, negative: int) -> np.ndarray:
    """The log-odds of any lesion, from `[..., C]` logits."""
    return np.logaddexp.reduce(np.delete(logits, negative, -1), -1) - logits[..., negative]


@dataclass(frozen=True, eq=False)
class Head:
    """One round of teaching, over D features and M examples.

    Features count less `mean` and times `scale`, both `[D]`. The examples are `points`, `[M, P]`,
    along the `directions`, `[D, P]`, with their whole squared `lengths` and their `weights`.
    `mix` holds the trust, the breadth and the narrowness n. A head has no `guard` if it replaces
    the model's scores, or if its file is of a format before 13.
    """

    mean: np.ndarray
    scale: np.ndarray
    directions: np.ndarray
    points: np.ndarray
    lengths: np.ndarray
    weights: np.ndarray
    mix: np.ndarray
    guard: Guard | None = None

    def standardised(self, roots: np.ndarray) -> np.ndarray:
        """`[N, D]` features that are `evened`, as the kernel and the guard compare them."""
        return (roots - self.mean) * self.scale

    def likeness(self, features: np.ndarray) -> np.ndarray:
        """The kernel between `[N, D]` features and the examples: `[N, M]`."""
        own = self.standardised(evened(features))
        near = (own @ self.directions) @ self.points.T
        near -= np.einsum("nd,nd->n", own, own)[:, None] / 2
        near -= self.lengths / 2
        _, breadth, narrowness = self.mix
        # In place, since this is most of the time that a stroke takes. Far lower values would be
        # subnormal numbers, which are slow.
        narrow = np.exp((narrowness * near).clip(-30, 0))
        narrow *= 1 - (1 - _NARROW_LEFT) * breadth
        np.exp(near.clip(-30, 0, out=near), out=near)
        near *= breadth
        return np.add(near, narrow, out=near)

    def correction(self, features: np.ndarray) -> np.ndarray:
        blocks = np.split(features, range(_BLOCK, len(features), _BLOCK))
        with one_blas_thread(), ThreadPoolExecutor(usable_cores()) as pool:
            return np.concatenate([*pool.map(lambda b: self.likeness(b) @ self.weights, blocks)])

    def applied(
        self, bag: Bag, level_logits: np.ndarray, patch_logits: Sequence[np.ndarray], negative: int
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Correct a bag's scores. Coarser patches and the slide move as their finest ones do."""
        if len(patch_logits) < len(bag.tree):
            return level_logits, tuple(patch_logits)
        trust, breadth, _ = self.mix
        encoded, change = bag.usable[-1], np.zeros(len(patch_logits[-1]), np.float32)
        change[encoded] = self.correction(bag.features[-1][encoded])
        ring = np.delete(bag.tree[-1].neighbours(), 4, 1)
        around = np.where(ring >= 0, change[ring] - change[:, None], 0).sum(1)
        lent = _SMOOTHING * breadth * around / (ring >= 0).sum(1).clip(1)
        change += lent.clip(-_MOST_LENT, _MOST_LENT)
        before = tamed(log_odds(patch_logits[-1], negative))
        after = trust * before + change
        if self.guard:
            after = self._guarded(self.guard, bag, before, after)

        def moved(logits: np.ndarray, was: np.ndarray, now: np.ndarray) -> np.ndarray:
            own, shifted = log_odds(logits, negative), logits.copy()
            shifted[..., negative] += own - (trust * (tamed(own) - was) + now)
            return shifted

        slide = moved(level_logits, _pooled(before), _pooled(after))
        patches = [moved(patch_logits[-1], before, after)]
        for level in range(len(bag.tree) - 1, 0, -1):
            parents, above = tissue_parents(bag.tree, level), patch_logits[level - 1]
            before, after = (_highest(each, parents, len(above)) for each in (before, after))
            patches.insert(0, moved(above, before, after))
        return slide, tuple(patches)

    def _guarded(self, guard: Guard, bag: Bag, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The new log-odds, with the old ones wherever the guard allows no lower."""
        features, finest, encoded = bag.features[-1], bag.tree[-1], bag.usable[-1]
        own = np.flatnonzero(encoded)
        lowered = np.flatnonzero((after < before)[own])
        blocks = np.split(own, range(_BLOCK, len(own), _BLOCK))
        with one_blas_thread():
            slide = np.concatenate(
                [self.standardised(evened(features[each])) @ guard.projection for each in blocks]
            )
            surroundings = averaging(finest.only(encoded), before[own], lowered) @ slide
            allowed = own[lowered[guard.allows(slide[lowered], surroundings, slide)]]
        guarded = np.maximum(before, after)
        guarded[allowed] = after[allowed]
        return guarded

    def to_arrays(self, number: int) -> Arrays:
        own = {_prefix(number) + name: getattr(self, name) for name in HEAD_ARRAYS}
        return own | (self.guard.to_arrays(_prefix(number)) if self.guard else {})

    @classmethod
    def taken_from(cls, arrays: Arrays, number: int, feature_dim: int) -> Self:
        """Take it out of a model file's arrays. Raises ValueError or KeyError if it is unsound."""
        own = {name: arrays.pop(_prefix(number) + name) for name in HEAD_ARRAYS}
        head = cls(**own, guard=Guard.taken_from(arrays, _prefix(number), feature_dim))
        examples, directions = head.points.shape
        shapes = [(feature_dim,), (feature_dim,), (feature_dim, directions), head.points.shape]
        shapes += [(examples,), (examples,), (3,)]
        if [each.shape for each in own.values()] != shapes or examples > 2**14:
            raise ValueError
        return head


def _prefix(number: int) -> str:
    return f"taught.{number}."


def _pooled(scores: np.ndarray) -> np.ndarray:
    """A soft maximum, as the default model takes for focal lesions."""
    sharpened = _SHARPNESS * scores.astype(np.float64)
    return (np.logaddexp.reduce(sharpened) - np.log(len(scores))) / _SHARPNESS


def _highest(scores: np.ndarray, parents: np.ndarray, count: int) -> np.ndarray:
    highest = np.full(count, scores.min(), scores.dtype)
    np.maximum.at(highest, parents, scores)
    return highest
