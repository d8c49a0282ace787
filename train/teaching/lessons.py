"""What the outlines of one slide teach: a few of its patches, with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_ufcmil.features.bag import Bag
from napari_ufcmil.model.guard import averaging
from napari_ufcmil.model.taught import evened, tamed
from napari_ufcmil.results.deposits import join_patches

from ..cohort.annotations.grid import LesionGrid

MOST_EXAMPLES = 1024
_SAMPLED = 256
_LEAST_KNOWN = 1e-3


@dataclass(frozen=True, eq=False)
class Lesson:
    """A slide's N examples: `[N, D]` features, and for each a value of the other arrays.

    `surroundings` are means of the evened features around them.
    `scores` are the untaught model's tamed log-odds. `targets` run from 0, clean, to 1, lesion.
    `ranks` count the examples within each outlined area, so that a cut by rank spares small ones.
    `sample` has features from all over the slide, by which distances are judged. A `strange`
    slide is mostly unfamiliar to an uncalibrated model, whose scores are then not worth keeping.
    """

    fingerprint: str
    patient: str
    features: np.ndarray
    surroundings: np.ndarray
    scores: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    ranks: np.ndarray
    sample: np.ndarray
    strange: bool = False

    @classmethod
    def of(
        cls, fingerprint: str, patient: str, bag: Bag, log_odds: np.ndarray, grid: LesionGrid
    ) -> "Lesson":
        finest, features = bag.tree[-1], bag.features[-1]
        shares = grid.shares(bag.tree, -1)
        known = shares.lesion + shares.clean
        known[known < _LEAST_KNOWN] = 0
        # A patch is lesion from a quarter on, and surely so from a half.
        targets = (2 * shares.lesion / known.clip(_LEAST_KNOWN)).clip(0, 1)
        cells, on_grid = tuple(finest.cells[finest.tissue].T), finest.to_grid(known, 0)
        # An outline smaller than a patch still counts as one whole example.
        weights = known / ndimage.maximum_filter(on_grid, 3)[cells].clip(_LEAST_KNOWN)
        # A false alarm is an area of its own, however much clean tissue is outlined with it.
        lesion, alarm = targets > 0.5, (targets <= 0.5) & (log_odds > 0)
        areas = np.zeros(len(known), np.int64)
        for side in (~(lesion | alarm), alarm, lesion):
            numbers = join_patches(finest.to_grid(side & (known > 0), False))[cells]
            areas += np.where(numbers > 0, numbers + areas.max(initial=0), 0)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(known))
        ranks = _ranks_within(areas[rows])
        kept = np.argsort(ranks, kind="stable")[:MOST_EXAMPLES]
        rows, sample = rows[kept], features[:: -(-len(features) // _SAMPLED)].copy()
        mean = averaging(finest, log_odds, rows)
        around = np.unique(mean.indices)
        surroundings = mean[:, around] @ evened(features[around])
        labels = (tamed(log_odds[rows]), targets[rows], weights[rows], ranks[kept])
        return cls(fingerprint, patient, features[rows], surroundings, *labels, sample)

    @property
    def lesion(self) -> np.ndarray:
        """The features of its examples of lesion."""
        return self.features[self.targets > 0.5]


def joined(lessons: Sequence[Lesson], name: str) -> np.ndarray:
    """One of the lessons' arrays, end to end."""
    return np.concatenate([getattr(each, name) for each in lessons])


def _ranks_within(groups: np.ndarray) -> np.ndarray:
    """For each item, how many of its group come before it."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
