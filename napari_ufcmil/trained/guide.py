"""Guided zoom: which patches are worth encoding, judged from those encoded so far."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..features.bag import Bag
from ..slide.tree import Chosen, PatchTree, count, every_patch, tissue_parents

_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class Guide:
    """The rule by which guided zoom chooses patches.

    `probes` is `[levels, D + 1]`: a linear guess at the highest finest log-odds below a patch. A
    patch's children are encoded if that guess reaches its level's threshold, or if a neighbour's
    finest children look like lesion. So a lesion that is found anywhere is followed to its edge.
    """

    probes: np.ndarray
    thresholds: tuple[float, ...]

    def guesses(self, level: int, features: np.ndarray) -> np.ndarray:
        blocks = np.split(features, range(_BLOCK, len(features), _BLOCK))
        weights, bias = self.probes[level, :-1], self.probes[level, -1]
        return np.concatenate([block.astype(np.float32) @ weights + bias for block in blocks])

    def choose(self, bag: Bag) -> Chosen:
        """What guided zoom would encode of a bag that is stored whole."""
        *_, chosen = self.rounds(lambda: bag)
        return chosen

    def rounds(self, bag: Callable[[], Bag]) -> Iterator[Chosen]:
        """Yield ever more patches. Each round's must be in the bag before the next begins."""
        tree = bag().tree
        guesses = [np.full(len(mask), -np.inf) for mask in every_patch(tree)]
        known, wanted = every_patch(tree, levels=0), every_patch(tree, levels=1)
        growth = _Growth(tree)
        while count(wanted) > count(known):
            yield wanted
            for level, (rows, old, new) in enumerate(
                zip(bag().features, known, wanted, strict=True)
            ):
                guesses[level][new & ~old] = self.guesses(level, rows[new & ~old])
            known, wanted = wanted, growth.after(wanted, guesses, self.thresholds)


class _Growth:
    def __init__(self, tree: PatchTree) -> None:
        self._parents = [tissue_parents(tree, level) for level in range(1, len(tree))]
        self._neighbours = tree[-2].neighbours()
        self._opened = list(every_patch(tree[:-1], levels=0))

    def after(
        self, known: Chosen, guesses: list[np.ndarray], thresholds: tuple[float, ...]
    ) -> Chosen:
        """The patches of the next round. A guess is -inf for a patch that is not yet known."""
        opened, parents = self._opened, self._parents
        for level, threshold in enumerate(thresholds):
            opened[level] |= guesses[level] >= threshold
            # Even a bland slide has its most suspicious patch looked at, down to the finest level.
            if known[level].any() and not opened[level].any():
                opened[level][guesses[level].argmax()] = True
        beside_lesion = self._neighbours[np.bincount(parents[-1], guesses[-1]) > 0]
        opened[-1][beside_lesion[beside_lesion >= 0]] = True
        for level in reversed(range(1, len(opened))):
            opened[level - 1][parents[level - 1][opened[level]]] = True
        return (known[0], *(mask[of] for mask, of in zip(opened, parents, strict=True)))
