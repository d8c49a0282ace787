"""Places to check: what a model without thresholds says of a slide, in place of a verdict.

A place is a connected group of probable patches. Here they are only counted and weighed on the
patch grid, to score the slide. `regions.py` outlines them, among other kinds of region.
"""

import math
from typing import NamedTuple

import numpy as np

from ..slide.tree import PatchLevel
from .deposits import join_patches

# A patch whose lesion probability is over this is part of a place.
PLACE_THRESHOLD = 0.5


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


def find_places(finest: PatchLevel, lesion: np.ndarray) -> Places:
    """Group the probable patches, given each finest patch's lesion probability."""
    probable = lesion > PLACE_THRESHOLD
    groups = join_patches(finest.only(probable).assessed)
    count = int(groups.max(initial=0))
    own = groups[*finest.cells[finest.tissue][probable].T]
    weights = np.bincount(own - 1, 2 * lesion[probable] - 1, count)
    order = np.argsort(-weights, kind="stable")
    numbers = np.zeros(count + 1, groups.dtype)
    numbers[order + 1] = np.arange(1, count + 1)
    return Places(numbers[groups], weights[order])


def summarise_places(finest: PatchLevel, lesion: np.ndarray) -> PlaceSummary:
    """Score a slide by its heaviest place, over 0.5; without a place, by its highest patch.

    The score does not grow with the amount of tissue, or with isolated false positives in it.
    """
    highest = float(lesion.max(initial=0))
    if not highest > PLACE_THRESHOLD:
        return PlaceSummary(0, highest)
    weights = find_places(finest, lesion).weights
    # The logarithm keeps large deposits apart in a table's few digits, and away from "0.99".
    return PlaceSummary(len(weights), 1 - 1 / (2 + math.log2(1 + weights[0])))
