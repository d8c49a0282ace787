"""Guided zoom: into what is doubtful or suspicious on the map of the level above."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..base.settings import IN_DOUBT
from ..features.bag import Bag
from ..slide.tree import Chosen, every_patch, tissue_parents
from ..uncertainty.probability import entropy, lesion_probability, softmax

_SUSPICIOUS = 0.5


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
    return suspicious | (entropy(probabilities) > IN_DOUBT)


def chosen_by(rule: ZoomRule, bag: Bag) -> Chosen:
    """What guided zoom would encode of a bag that is stored whole."""
    *_, chosen = rule.rounds(lambda: bag)
    return chosen
