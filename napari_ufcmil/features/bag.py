"""A slide as the model sees it."""

from dataclasses import dataclass, replace

import numpy as np

from ..slide.source import Box
from ..slide.tree import Chosen, PatchTree, count, every_patch, tissue_parents, tissue_roots


@dataclass(frozen=True, eq=False)
class Bag:
    """A slide's patch tree with the patches' features.

    `features[level]` is `[tissue patches, D]`, float16. They may end before the finest level. With
    `encoded`, only those rows mean anything: the rest are still to come, or were not zoomed. `lost`
    are the parts of the slide that cannot be decoded, and were encoded as glass.
    """

    tree: PatchTree
    features: tuple[np.ndarray, ...]
    encoded: Chosen | None = None
    lost: tuple[Box, ...] = ()

    @classmethod
    def blank(cls, tree: PatchTree, width: int, encoded: Chosen) -> "Bag":
        """Make a bag with room for every patch. Rows take no memory until they are filled in."""
        rows = tuple(np.zeros((len(mask), width), np.float16) for mask in encoded)
        return cls(tree, rows, encoded)

    @property
    def complete(self) -> bool:
        masks = self.encoded or ()
        return len(self.features) == len(self.tree) and all(mask.all() for mask in masks)

    @property
    def share_encoded(self) -> float:
        return count(self.usable) / count(every_patch(self.tree))

    @property
    def usable(self) -> Chosen:
        """The encoded patches whose ancestors are encoded too, down to the last level with any."""
        masks: list[np.ndarray] = []
        for level, mask in enumerate(self.encoded or every_patch(self.tree[: len(self.features)])):
            linked = mask & masks[-1][tissue_parents(self.tree, level)] if masks else mask.copy()
            if not linked.any():
                break
            masks.append(linked)
        return tuple(masks)

    def only(self, chosen: Chosen) -> "Bag":
        """The bag as if no other patch had been encoded. The features are shared, not copied."""
        return replace(self, encoded=chosen)

    def readable(self) -> "Bag":
        """The bag without the patches that touch what is lost, or are left with no child."""
        if not self.lost:
            return self
        finest = self.tree[-1]
        damaged = np.zeros(finest.grid_shape, bool)
        for box in np.divide(self.lost, finest.size_base_px):
            (left, top), (right, bottom) = box[:2].astype(int), np.ceil(box[2:]).astype(int)
            damaged[top:bottom, left:right] = True
        kept = [~damaged[tuple(finest.cells[finest.tissue].T)]]
        for level in range(len(self.tree) - 1, 0, -1):
            parents = tissue_parents(self.tree, level)[kept[0]]
            kept.insert(0, np.bincount(parents, minlength=self.tree[level - 1].tissue.sum()) > 0)
        return self._keeping(kept)

    def apart_from(self, finest: np.ndarray) -> "Bag":
        """The bag without the coarsest patches that hold any of these finest ones."""
        if not finest.any():
            return self
        roots = [tissue_roots(self.tree, n) for n in range(len(self.tree))]
        return self._keeping([~np.isin(own, roots[-1][finest]) for own in roots])

    def begun(self) -> "Bag":
        """The bag in which all passes for glass whose coarsest patch is still to come."""
        if self.encoded is None or (roots := self.encoded[0]).all():
            return self
        return self._keeping([roots[tissue_roots(self.tree, n)] for n in range(len(self.tree))])

    def pruned(self) -> "Bag":
        """A bag of the usable patches alone, in which all others pass for glass."""
        if self.encoded is None:
            return self
        usable = self.usable
        return Bag(
            tuple(level.only(mask) for level, mask in zip(self.tree, usable, strict=False)),
            tuple(
                rows if mask.all() else rows[mask]
                for rows, mask in zip(self.features, usable, strict=False)
            ),
            lost=self.lost,
        )

    def _keeping(self, kept: list[np.ndarray]) -> "Bag":
        return Bag(
            tuple(level.only(mask) for level, mask in zip(self.tree, kept, strict=True)),
            tuple(rows[mask] for rows, mask in zip(self.features, kept, strict=False)),
            self.encoded and tuple(had[mask] for had, mask in zip(self.encoded, kept, strict=True)),
            self.lost,
        )
