"""The guided zoom of earlier releases, which follows linear probes and not the maps."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..features.bag import Bag
from ..slide.tree import Chosen, PatchTree, count, every_patch, tissue_parents

_BLOCK = 4096
# One finest patch alone is too often a stray, and following those takes a tenth of a slide.
_LEAST_LESION_PATCHES = 2


@dataclass(frozen=True, eq=False)
class Guide:
    """The rule by which guided zoom chooses patches.

    `probes` is `[levels, D + 1]`: a linear guess at the highest finest log-odds below a patch.
    Each level but the finest has one of the `shares`. So many of its patches, those with the
    highest guesses, have their children encoded, besides any that turn out to hold lesion. So have
    the neighbours of those, by which a lesion is followed to its edge.

    A model before format 10 has `thresholds` instead, which a guess must reach.
    """

    probes: np.ndarray
    thresholds: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()

    def guesses(self, level: int, features: np.ndarray) -> np.ndarray:
        blocks = np.split(features, range(_BLOCK, len(features), _BLOCK))
        weights, bias = self.probes[level, :-1], self.probes[level, -1]
        return np.concatenate([block.astype(np.float32) @ weights + bias for block in blocks])

    def rounds(self, bag: Callable[[], Bag]) -> Iterator[Chosen]:
        """Yield ever more patches. Each round's must be in the bag before the next begins."""
        tree = bag().tree
        guesses = [np.full(len(mask), -np.inf) for mask in every_patch(tree)]
        known, wanted = every_patch(tree, levels=0), every_patch(tree, levels=1)
        growth = _Growth(tree, self)
        while count(wanted) > count(known):
            yield wanted
            for level, (rows, old, new) in enumerate(
                zip(bag().features, known, wanted, strict=True)
            ):
                guesses[level][new & ~old] = self.guesses(level, rows[new & ~old])
            known, wanted = wanted, growth.after(wanted, guesses)


class _Growth:
    def __init__(self, tree: PatchTree, guide: Guide) -> None:
        self._guide = guide
        self._parents = [tissue_parents(tree, level) for level in range(1, len(tree))]
        self._neighbours = tree[-2].neighbours()
        self._opened = list(every_patch(tree[:-1], levels=0))

    def after(self, known: Chosen, guesses: list[np.ndarray]) -> Chosen:
        """The patches of the next round. A guess is -inf for a patch that is not yet known."""
        opened, parents = self._opened, self._parents
        choose = self._by_rank if self._guide.shares else self._by_threshold
        beside_lesion = self._neighbours[choose(known, guesses)]
        opened[-1][beside_lesion[beside_lesion >= 0]] = True
        for level in reversed(range(1, len(opened))):
            opened[level - 1][parents[level - 1][opened[level]]] = True
        return (known[0], *(mask[of] for mask, of in zip(opened, parents, strict=True)))

    def _by_rank(self, known: Chosen, guesses: list[np.ndarray]) -> np.ndarray:
        """Open patches, and return which of the last level but one hold lesion."""
        found = lesion = np.bincount(self._parents[-1], guesses[-1] > 0) >= _LEAST_LESION_PATCHES
        for level, share in reversed(list(enumerate(self._guide.shares))):
            # Lesion takes none of the share, so that a large one hides no small one.
            others = np.flatnonzero(known[level] & ~lesion)
            ranked = others[np.argsort(-guesses[level][others], kind="stable")]
            self._opened[level][ranked[: math.ceil(share * len(known[level]))]] = True
            if level:
                lesion = np.bincount(self._parents[level - 1], lesion) > 0
        return found

    def _by_threshold(self, known: Chosen, guesses: list[np.ndarray]) -> np.ndarray:
        opened = self._opened
        for level, threshold in enumerate(self._guide.thresholds):
            opened[level] |= guesses[level] >= threshold
            # Even a bland slide has its most suspicious patch looked at, down to the finest level.
            if known[level].any() and not opened[level].any():
                opened[level][guesses[level].argmax()] = True
        return np.bincount(self._parents[-1], guesses[-1]) > 0
