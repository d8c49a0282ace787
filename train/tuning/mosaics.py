"""Mosaics of labelled patches, which stand in for slides when there are none.

A mosaic's patches are of similar stain, so that colour does not reveal its lesion. The lesion is a
few foci of random shape. False positives on real slides come in clusters, so a mosaic also has
clusters of similar clean patches.
"""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from napari_ufcmil.base.progress import Progress, with_progress
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.slide.tree import build_tree

from ..cohort.cohort import CohortSlide
from ..cohort.in_memory import InMemoryCohort
from .labelled_patches import LabelledPatches

Encode = Callable[[np.ndarray], np.ndarray]

_LARGEST_SIDE, _NEAREST_BY_STAIN = 32, 300
_MOST_FOCI, _PATCHES_PER_CLUMP, _CLUMP_SOURCES, _LARGEST_CLUMP = 3, 256, 15, 30


class MosaicCohort(InMemoryCohort):
    """A cohort to which mosaics are added, beside any real slides."""

    def add(
        self,
        pool: "PatchPool",
        name: str,
        count: int,
        shares: tuple[float, float],
        progress: Progress,
    ) -> list[CohortSlide]:
        """Add `count` mosaics, of each class in turn, whose ids start with `name`.

        The share of lesion in each is drawn between the two `shares`.
        """
        slides, tiling, negative = [], self.pipeline.tiling, self.classes.negative
        for number in with_progress(range(count), progress, "Laying out mosaics"):
            label = number % len(self.classes.names)
            own = f"/{name}-{number}"  # no slide has such an id
            sources = pool.lay_out(label, self.classes, tiling.span(0), shares)
            lesion = pool.patches.labels[sources] != negative
            self.held[own] = (pool.bag(sources, tiling), lesion)
            annotation = own * (negative not in (None, label))
            slides.append(CohortSlide(own, own, label, own, tiling.mpps[-1], annotation=annotation))
        return slides


class PatchPool:
    """The patches that mosaics are drawn from, with their features."""

    def __init__(
        self, patches: LabelledPatches, encode: Encode, random: np.random.Generator
    ) -> None:
        self.patches, self._encode, self._random = patches, encode, random
        self.features = encode(patches.pixels)
        rows = self.features.astype(np.float32)
        self._standard = (rows - rows.mean(0)) / (rows.std(0) + 1e-6)

    def lay_out(
        self, label: int, classes: Classes, span: int, shares: tuple[float, float]
    ) -> np.ndarray:
        """Draw the `[side, side]` patch indices of one mosaic. `side` is a multiple of `span`."""
        random, stains, labels = self._random, self.patches.stains, self.patches.labels
        side = span * math.ceil(np.clip(math.isqrt(len(labels)), 4, _LARGEST_SIDE) / span)
        by_stain = np.linalg.norm(stains - random.choice(stains), axis=1).argsort()
        own = by_stain[labels[by_stain] == label][:_NEAREST_BY_STAIN]
        if classes.negative is None:
            return random.choice(own, (side, side))
        clean = by_stain[labels[by_stain] == classes.negative][:_NEAREST_BY_STAIN]
        sources = random.choice(clean, (side, side))

        def fill(size: int, candidates: np.ndarray) -> None:
            sources[tuple(blob(side, size, random).T)] = random.choice(candidates, size)

        for _ in range(side**2 // _PATCHES_PER_CLUMP):
            offsets = self._standard[clean] - self._standard[random.choice(clean)]
            alike = clean[np.linalg.norm(offsets, axis=1).argsort()[:_CLUMP_SOURCES]]
            fill(log_uniform(3, _LARGEST_CLUMP, random), alike)
        if label != classes.negative:
            foci = random.integers(_MOST_FOCI) + 1
            fewest, most = (max(share * side**2, 1) for share in shares)
            size = log_uniform(fewest, most, random)
            for each in random.multinomial(size, random.dirichlet([0.5] * foci)):
                if each:
                    fill(each, own)
        return sources

    def bag(self, sources: np.ndarray, tiling: Tiling) -> Bag:
        """The bag of the mosaic with these patch indices. Its coarser levels are encoded here."""
        tree = build_tree(np.ones(sources.shape, bool), tiling, tiling.mpps[-1])
        side_px = tiling.patch_px
        whole = self.patches.pixels[sources].swapaxes(1, 2).reshape(len(sources) * side_px, -1, 3)
        image, features = Image.fromarray(whole), []
        for level in tree[:-1]:
            across = level.grid_shape[0]
            reduced = image.resize((across * side_px,) * 2, Image.Resampling.BICUBIC)
            grid = np.asarray(reduced).reshape(across, side_px, across, side_px, 3).swapaxes(1, 2)
            features.append(self._encode(grid[tuple(level.cells.T)]))
        return Bag(tree, (*features, self.features[sources[tuple(tree[-1].cells.T)]]))


def log_uniform(low: float, high: float, random: np.random.Generator) -> int:
    return round(np.exp(random.uniform(np.log(low), np.log(high))))


def blob(side: int, size: int, random: np.random.Generator) -> np.ndarray:
    """The `[size, 2]` cells of a random connected region in a square grid of this `side`."""
    cells, steps = [tuple(random.integers(side, size=2))], ((0, 1), (1, 0), (0, -1), (-1, 0))
    while len(cells) < size:
        start = cells[-1] if random.random() < 0.7 else cells[random.integers(len(cells))]
        cell = tuple(np.add(start, steps[random.integers(4)]).clip(0, side - 1))
        if cell not in cells:
            cells.append(cell)
    return np.array(cells)
