"""Guided zoom: into what is doubtful or suspicious on the map of the level above."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..features.bag import Bag
from ..slide.tree import Chosen, every_patch, tissue_parents
from ..uncertainty.probability import entropy, lesion_probability, softmax

_SUSPICIOUS = 0.5
# An entropy that the map shows in colour. At the mask's 0.5, a fifth of real deposits are lost.
_SOME_DOUBT = 0.3


class ZoomRule(Protocol):
    def rounds(self, bag: Callable[[], Bag]) -> Iterator[Chosen]:
        """Yield ever more patches. Each round's must be in the bag before the next begins."""


@dataclass(frozen=True)
class ByTheMaps:
    """The `ZoomRule` of the default network. `maps` gives each level's `[N, C]` patch logits."""

    maps: Callable[[Bag], tuple[np.ndarray, ...]]
    negative: int

    def rounds(self, bag: Callable[[], Bag]) -> Iterator[Chosen]:
        tree = bag().tree
        yield (wanted := every_patch(tree, levels=1))
        for n in range(1, len(tree)):
            logits = self.maps(bag().only(wanted))[n - 1]
            opened = wanted[n - 1] & needs_a_closer_look(logits, self.negative)
            if not opened.any():
                return
            yield (wanted := (*wanted[:n], opened[tissue_parents(tree, n)], *wanted[n + 1 :]))


def needs_a_closer_look(patch_logits: np.ndarray, negative: int) -> np.ndarray:
    """Which patches are doubtful or suspicious."""
    probabilities = softmax(patch_logits)
    suspicious = lesion_probability(probabilities, negative) > _SUSPICIOUS
    return suspicious | (entropy(probabilities) > _SOME_DOUBT)


def chosen_by(rule: ZoomRule, bag: Bag) -> Chosen:
    """What guided zoom would encode of a bag that is stored whole."""
    *_, chosen = rule.rounds(lambda: bag)
    return chosen
