"""A slide as the model sees it."""

from dataclasses import dataclass

import numpy as np

from ..slide.tree import PatchTree


@dataclass(frozen=True, eq=False)
class Bag:
    """`features[level]` is `[tissue patches, D]`, float16.

    While a slide is being encoded, `features` covers only the coarsest levels of `tree`.
    """

    tree: PatchTree
    features: tuple[np.ndarray, ...]

    @property
    def complete(self) -> bool:
        return len(self.features) == len(self.tree)
