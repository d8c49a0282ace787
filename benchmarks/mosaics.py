"""Slide-sized mosaics with rare lesions, each from one OCELOT patient's own tissue.

A tile is a coarsest patch with all its descendants, so a mosaic is put together from stored
features. A patient has only a few cancer-free tiles, which are repeated to fill it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from cohorts import patients_of

from napari_ufcmil.features.bag import Bag
from napari_ufcmil.slide.tree import build_tree, tissue_roots
from ufcmil_train.cohort.annotations.grid import LesionGrid
from ufcmil_train.cohort.cohort import Cohort, Member

_MOST_LESION, _MOST_IN_FOCI = 0.02, 0.05


class Tile(NamedTuple):
    features: tuple[np.ndarray, ...]
    tissue: np.ndarray
    lesion: np.ndarray
    clean: np.ndarray


@dataclass(frozen=True)
class MosaicCohort(Cohort):
    """Mosaics, together with the regions that they were made from."""

    layouts: dict[str, list[list[Tile]]] = field(default_factory=dict)

    def bag(self, member: Member) -> Bag:
        if member.slide_id not in self.layouts:
            return super().bag(member)
        layout = self.layouts[member.slide_id]
        tree = build_tree(_joined(layout, "tissue"), self.pipeline.tiling, member.slide_mpp)
        by_level = zip(
            *(layout[row][column].features for row, column in tree[0].cells), strict=True
        )
        return Bag(tree, tuple(map(np.concatenate, by_level)))

    def lesion_grid(self, member: Member) -> LesionGrid | None:
        layout = self.layouts.get(member.slide_id)
        if not layout or not member.annotation:
            return super().lesion_grid(member)
        return LesionGrid(_joined(layout, "lesion"), _joined(layout, "clean"))


def scattered(side: int, label: int, random: np.random.Generator) -> np.ndarray:
    """Where the cancer goes: single tiles, up to 2% of them."""
    tiles = label * random.integers(1, int(_MOST_LESION * side**2) + 1)
    return random.choice(side**2, tiles, replace=False)


def foci(side: int, label: int, random: np.random.Generator) -> np.ndarray:
    """One to three squares of tiles, from one tile up to 5% of the mosaic in all."""
    places, number = np.arange(side**2).reshape(side, side), random.integers(1, 4)
    widest = max(1, int(side * np.sqrt(_MOST_IN_FOCI / number)))
    squares = []
    for width in np.exp(random.uniform(0, np.log(widest + 1), number)).astype(int):
        row, column = random.integers(side - width + 1, size=2)
        squares.append(places[row : row + width, column : column + width].ravel())
    return np.concatenate(squares) if label else np.zeros(0, int)


def mosaics(
    regions: Cohort,
    members: Sequence[Member],
    side: int,
    seed: int,
    lesions: Callable[[int, int, np.random.Generator], np.ndarray] = scattered,
    draws: int = 1,
) -> MosaicCohort:
    """Negative and positive mosaics of side x side tiles for each patient who has the tissue."""
    random, layouts, made = np.random.default_rng(seed), {}, []
    for patient in patients_of(members):
        own = [member for member in members if member.patient_id == patient]
        tiles = [tile for member in own for tile in _tiles(regions, member)]
        clean = [tile for tile in tiles if not tile.lesion.any() and tile.clean.mean() > 0.8]
        cancer = [tile for tile in tiles if tile.lesion.mean() > 0.1]
        for draw, label in np.ndindex(draws, bool(clean) + bool(clean and cancer)):
            chosen = [clean[index] for index in random.integers(len(clean), size=side**2)]
            for place in lesions(side, label, random):
                chosen[place] = cancer[random.integers(len(cancer))]
            name = f"{patient}-{label}-{draw}"
            layouts[name] = [chosen[row * side : (row + 1) * side] for row in range(side)]
            made.append(
                Member(name, patient, label, name, own[0].slide_mpp, annotation=name * label)
            )
    return MosaicCohort(
        regions.classes, regions.pipeline, regions.store, tuple(made), layouts=layouts
    )


def _tiles(regions: Cohort, member: Member) -> list[Tile]:
    bag, tiling = regions.bag(member), regions.pipeline.tiling
    finest, span = bag.tree[-1], tiling.span(0)
    tissue = finest.to_grid(np.ones(finest.tissue.sum(), bool), False)
    grid = regions.lesion_grid(member) or LesionGrid(np.zeros(tissue.shape), np.ones(tissue.shape))
    tile_of = [tissue_roots(bag.tree, level) for level in range(len(bag.tree))]
    tiles = []
    for index, (row, column) in enumerate(bag.tree[0].cells):
        features = tuple(rows[of == index] for rows, of in zip(bag.features, tile_of, strict=True))
        window = np.s_[row * span : (row + 1) * span, column * span : (column + 1) * span]
        tiles.append(Tile(features, tissue[window], grid.lesion[window], grid.clean[window]))
    return tiles


def _joined(layout: list[list[Tile]], part: str) -> np.ndarray:
    return np.block([[getattr(tile, part) for tile in row] for row in layout])
