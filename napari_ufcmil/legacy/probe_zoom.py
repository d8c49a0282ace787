"""The guided zoom of earlier releases, which follows linear probes and not the maps."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..slide.tree import PatchSelection, PatchTree, count_selected, every_patch, tissue_parents

_BLOCK = 4096
# One finest patch alone is often a false positive.
_LEAST_LESION_PATCHES = 2


class _EncodedSlide(Protocol):
    """The parts of a `Bag` that the rule reads."""

    @property
    def tree(self) -> PatchTree: ...

    @property
    def features(self) -> tuple[np.ndarray, ...]: ...


@dataclass(frozen=True, eq=False)
class ProbeZoom:
    """The rule of guided zoom in model formats 5 to 12.

    `probes`, `[levels, D + 1]`, predict the highest finest log-odds below a patch. At each level
    but the finest, the patches with the highest predictions have their children encoded: that
    level's entry of `shares`, or in format 5 those that reach its entry of `thresholds`. So do
    patches that hold lesion and their neighbours, which follows a lesion to its edge.
    """

    probes: np.ndarray
    thresholds: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()

    def predict(self, level: int, features: np.ndarray) -> np.ndarray:
        blocks = np.split(features, range(_BLOCK, len(features), _BLOCK))
        weights, bias = self.probes[level, :-1], self.probes[level, -1]
        return np.concatenate([block.astype(np.float32) @ weights + bias for block in blocks])

    def rounds(self, bag: Callable[[], _EncodedSlide]) -> Iterator[PatchSelection]:
        """Yield ever more patches. Each round's must be in the bag before the next begins."""
        tree = bag().tree
        predictions = [np.full(len(mask), -np.inf) for mask in every_patch(tree)]
        encoded, wanted = every_patch(tree, levels=0), every_patch(tree, levels=1)
        expansion = _Expansion(tree, self)
        while count_selected(wanted) > count_selected(encoded):
            yield wanted
            for level, features in enumerate(bag().features):
                new = wanted[level] & ~encoded[level]
                predictions[level][new] = self.predict(level, features[new])
            encoded, wanted = wanted, expansion.after(wanted, predictions)


class _Expansion:
    """The patches whose children are to be encoded, which only grow from round to round."""

    def __init__(self, tree: PatchTree, rule: ProbeZoom) -> None:
        self._rule = rule
        self._parents = [tissue_parents(tree, level) for level in range(1, len(tree))]
        self._neighbours = tree[-2].neighbours()
        self._opened = list(every_patch(tree[:-1], levels=0))

    def after(self, encoded: PatchSelection, predictions: list[np.ndarray]) -> PatchSelection:
        """The patches of the next round. A patch not yet encoded has the prediction -inf."""
        opened, parents = self._opened, self._parents
        choose = self._by_rank if self._rule.shares else self._by_threshold
        beside_lesion = self._neighbours[choose(encoded, predictions)]
        opened[-1][beside_lesion[beside_lesion >= 0]] = True
        for level in reversed(range(1, len(opened))):
            opened[level - 1][parents[level - 1][opened[level]]] = True
        return (encoded[0], *(mask[of] for mask, of in zip(opened, parents, strict=True)))

    def _by_rank(self, encoded: PatchSelection, predictions: list[np.ndarray]) -> np.ndarray:
        """Select patches, and return which of the last level but one hold lesion."""
        probable_children = np.bincount(self._parents[-1], predictions[-1] > 0)
        found = lesion = probable_children >= _LEAST_LESION_PATCHES
        for level, share in reversed(list(enumerate(self._rule.shares))):
            # Lesion takes none of the share, so that a large one hides no small one.
            others = np.flatnonzero(encoded[level] & ~lesion)
            ranked = others[np.argsort(-predictions[level][others], kind="stable")]
            self._opened[level][ranked[: math.ceil(share * len(encoded[level]))]] = True
            if level:
                lesion = np.bincount(self._parents[level - 1], lesion) > 0
        return found

    def _by_threshold(self, encoded: PatchSelection, predictions: list[np.ndarray]) -> np.ndarray:
        opened = self._opened
        for level, threshold in enumerate(self._rule.thresholds):
            opened[level] |= predictions[level] >= threshold
            # Even a bland slide has its most suspicious patch looked at, down to the finest level.
            if encoded[level].any() and not opened[level].any():
                opened[level][predictions[level].argmax()] = True
        return np.bincount(self._parents[-1], predictions[-1]) > 0
