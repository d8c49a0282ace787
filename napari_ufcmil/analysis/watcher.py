"""Someone who watches an analysis: when they want a preview, and what they want to see first."""

import time
from collections.abc import Callable

import numpy as np

from ..base.device import on_one_core
from ..results.result import Result
from ..slide.source import Box
from ..slide.tree import PatchLevel

_FIRST_PREVIEW_SECONDS, _PREVIEW_EVERY_SECONDS = 0.7, 2.0
_PREVIEW_SHARE_OF_TIME = 0.04


class Watcher:
    """The wishes of a viewer. `focus` gives the part of the slide that is in view, if any."""

    def __init__(self, focus: Callable[[], Box | None]) -> None:
        self._focus = focus
        self._interest: np.ndarray | None = None  # on the coarsest grid
        self._box: Box | None = None
        self._ranked: PatchLevel | None = None
        self._due: float | None = None
        self._saw_coarsest = False

    def wants_preview(self, coarsest_encoded: np.ndarray) -> bool:
        """Whether it is time for one: soon after the start, and once the coarsest level is done."""
        if self._due is None and coarsest_encoded.any():
            self._due = time.monotonic() + _FIRST_PREVIEW_SECONDS
        if coarsest_encoded.all() and not self._saw_coarsest:
            self._saw_coarsest = True
            return True
        return bool(self._due and coarsest_encoded.any() and time.monotonic() >= self._due)

    def previewed(self, score: Callable[[], Result]) -> Result:
        start = time.monotonic()
        with on_one_core():  # torch's threads would wait for each other behind the encoder's
            result = score()
        pause = (time.monotonic() - start) / _PREVIEW_SHARE_OF_TIME
        self._due = start + max(pause, _PREVIEW_EVERY_SECONDS)
        if self._interest is None and self._saw_coarsest:
            lesion, doubt = result.lesion_probability(0), result.patch_entropy(0)
            interest = doubt if lesion is None else np.maximum(doubt, lesion)
            self._interest, self._ranked = result.tree[0].to_grid(interest, 0), None
        return result

    def new_urgency(self, coarsest: PatchLevel) -> np.ndarray | None:
        """Rank the coarsest patches: in view, then doubtful or suspicious. None means as before."""
        box = self._focus() or self._box
        if coarsest is self._ranked and box == self._box:
            return None
        self._box, self._ranked = box, coarsest
        urgency = 2.0 * coarsest.touching(box) if box else np.zeros(len(coarsest.cells))
        return urgency if self._interest is None else urgency + self._interest[*coarsest.cells.T]
