"""Decides when a running analysis shows a preview, and which patches it encodes first."""

import time
from collections.abc import Callable

import numpy as np

from ..base.device import on_one_core
from ..results.result import Result
from ..slide.decoder import Box
from ..slide.tree import PatchLevel

_FIRST_PREVIEW_SECONDS, _PREVIEW_EVERY_SECONDS = 0.7, 2.0
_PREVIEW_SHARE_OF_TIME = 0.04


class PreviewSchedule:
    """The previews of one analysis. `focus` returns the box in view, in base pixels, if any."""

    def __init__(self, focus: Callable[[], Box | None]) -> None:
        self._focus = focus
        self._interest: np.ndarray | None = None  # on the coarsest grid
        self._box: Box | None = None
        self._ranked: PatchLevel | None = None
        self._due: float | None = None
        self._saw_coarsest = False

    def is_due(self, coarsest_encoded: np.ndarray) -> bool:
        """Whether a preview is due, given which of the coarsest patches are encoded."""
        if self._due is None and coarsest_encoded.any():
            self._due = time.monotonic() + _FIRST_PREVIEW_SECONDS
        if coarsest_encoded.all() and not self._saw_coarsest:
            self._saw_coarsest = True
            return True
        return bool(self._due and coarsest_encoded.any() and time.monotonic() >= self._due)

    def preview(self, score: Callable[[], Result]) -> Result:
        """Call `score`, and schedule the next preview by how long it took."""
        start = time.monotonic()
        with on_one_core():  # torch's threads would wait for each other behind the encoder's
            result = score()
        pause = (time.monotonic() - start) / _PREVIEW_SHARE_OF_TIME
        self._due = start + max(pause, _PREVIEW_EVERY_SECONDS)
        if self._interest is None and self._saw_coarsest:
            lesion, entropy = result.lesion_probability(0), result.patch_entropy(0)
            interest = entropy if lesion is None else np.maximum(entropy, lesion)
            self._interest, self._ranked = result.tree[0].to_grid(interest, 0), None
        return result

    def new_priorities(self, coarsest: PatchLevel) -> np.ndarray | None:
        """Rank the coarsest patches: in view, then uncertain or suspicious. None if unchanged."""
        box = self._focus() or self._box
        if coarsest is self._ranked and box == self._box:
            return None
        self._box, self._ranked = box, coarsest
        priorities = 2.0 * coarsest.touching(box) if box else np.zeros(len(coarsest.cells))
        if self._interest is not None:
            priorities += self._interest[*coarsest.cells.T]
        return priorities
