"""Places to check: what a model without thresholds says of a slide, in place of a verdict.

A place is a group of probable patches that lie close together. Here they are only counted and
weighed on the patch grid, to score the slide. `regions.py` outlines them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..slide.tissue.deposits import join_patches
from ..slide.tree import PatchLevel

# A patch whose lesion probability is over this is part of a place.
PLACE_THRESHOLD = 0.5
# Stroma and mucus break a deposit's patches into pieces, with gaps of up to so many patches.
GAP_PATCHES = 2


class Places(NamedTuple):
    """A slide's places. `grid` has each one's number from 1, the heaviest first, and 0 elsewhere.

    A place's weight is the sum of 2p - 1 over its patches: 1 at p = 1, and 0 at p = 0.5.
    """

    grid: np.ndarray
    weights: np.ndarray


class PlaceSummary(NamedTuple):
    """How many places a slide has, and its `score` from 0 to 1, which only ranks slides."""

    places: int
    score: float

    def by_class(self, classes: int, negative: int) -> np.ndarray:
        """Return the score as `[C]` values that sum to 1. All lesion classes share it."""
        return np.where(np.arange(classes) == negative, 1 - self.score, self.score / (classes - 1))


def _join_nearby(finest: PatchLevel, chosen: np.ndarray) -> np.ndarray:
    """Number the groups of `[N]` chosen patches on the grid from 1, across small gaps."""
    grid = finest.only(chosen).assessed
    if not finest.placed:
        return join_patches(grid)
    gap = round(GAP_PATCHES * finest.side_base_px / finest.size_base_px)
    return join_patches(ndimage.maximum_filter(grid, gap + 1)) * grid


def find_places(
    finest: PatchLevel, lesion: np.ndarray, flagged: np.ndarray | None = None
) -> Places:
    """Group the finest patches that are probable or `flagged`. Places with a flag come first."""
    flagged = np.zeros(len(lesion), bool) if flagged is None else flagged
    groups = _join_nearby(finest, flagged | (lesion > PLACE_THRESHOLD))
    weights = _weigh(finest, lesion, groups)
    has_flag = np.isin(np.arange(len(weights)) + 1, groups[finest.only(flagged).assessed])
    order = np.lexsort((-weights, ~has_flag))
    numbers = np.zeros(len(order) + 1, groups.dtype)
    numbers[order + 1] = np.arange(1, len(order) + 1)
    return Places(numbers[groups], weights[order])


def summarise_places(finest: PatchLevel, lesion: np.ndarray) -> PlaceSummary:
    """Score a slide by its heaviest group of touching patches; without one, by its highest patch.

    The score does not grow with the amount of tissue, or with isolated false positives in it.
    """
    highest, probable = float(lesion.max(initial=0)), lesion > PLACE_THRESHOLD
    if not probable.any():
        return PlaceSummary(0, highest)
    heaviest = _weigh(finest, lesion, join_patches(finest.only(probable).assessed)).max()
    # The logarithm keeps large deposits apart in a table's few digits, and away from "0.99".
    score = 1 - 1 / (2 + math.log2(1 + heaviest))
    return PlaceSummary(int(_join_nearby(finest, probable).max()), score)


def _weigh(finest: PatchLevel, lesion: np.ndarray, groups: np.ndarray) -> np.ndarray:
    probable = lesion > PLACE_THRESHOLD
    own = groups[*finest.cells[finest.tissue][probable].T]
    return np.bincount(own - 1, 2 * lesion[probable] - 1, int(groups.max(initial=0)))
