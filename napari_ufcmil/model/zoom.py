"""Guided zoom, which encodes only below the uncertain or suspicious patches of each level."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..features.bag import Bag
from ..legacy.probe_zoom import ProbeZoom
from ..slide.tree import PatchSelection, every_patch, tissue_parents
from ..uncertainty.probability import entropy, lesion_probability, softmax

_SUSPICIOUS = 0.5
# An entropy that the map shows in colour. At the mask's 0.5, a fifth of real deposits are lost.
_UNCERTAIN = 0.3


@dataclass(frozen=True)
class UncertaintyZoom:
    """The rule of guided zoom. `maps` gives a bag's `[N, C]` patch logits at each level."""

    maps: Callable[[Bag], tuple[np.ndarray, ...]]
    negative: int

    def rounds(self, bag: Callable[[], Bag]) -> Iterator[PatchSelection]:
        """Yield growing selections. Each must be encoded in `bag()` before the next."""
        tree = bag().tree
        yield (wanted := every_patch(tree, levels=1))
        for n in range(1, len(tree)):
            logits = self.maps(bag().only(wanted))[n - 1]
            opened = wanted[n - 1] & needs_zoom(logits, self.negative)
            if not opened.any():
                return
            yield (wanted := (*wanted[:n], opened[tissue_parents(tree, n)], *wanted[n + 1 :]))


ZoomRule = UncertaintyZoom | ProbeZoom


def needs_zoom(patch_logits: np.ndarray, negative: int) -> np.ndarray:
    """Which of `[N, C]` patch logits are uncertain or suspicious, `[N]`."""
    probabilities = softmax(patch_logits)
    suspicious = lesion_probability(probabilities, negative) > _SUSPICIOUS
    return suspicious | (entropy(probabilities) > _UNCERTAIN)


def patches_to_encode(rule: ZoomRule, bag: Bag) -> PatchSelection:
    """The patches of a complete bag that guided zoom would encode."""
    *_, chosen = rule.rounds(lambda: bag)
    return chosen
