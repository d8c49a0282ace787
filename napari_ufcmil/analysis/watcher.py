"""Someone who watches an analysis: when they want a preview, and what they want to see first."""

import time
from collections.abc import Callable

import numpy as np

from ..base.device import on_one_core
from ..results.result import Result
from ..slide.source import Box
from ..slide.tree import PatchLevel

_PREVIEW_EVERY_SECONDS = 2.0
_PREVIEW_SHARE_OF_TIME = 0.04


class Watcher:
    """The wishes of a viewer. `focus` gives the part of the slide that is in view, if any."""

    def __init__(self, focus: Callable[[], Box | None]) -> None:
        self._focus = focus
        self._interest: np.ndarray | None = None
        self._box: Box | None = None
        self._followed = False
        self._due = 0.0

    @property
    def wants_preview(self) -> bool:
        return time.monotonic() >= self._due

    def previewed(self, score: Callable[[], Result]) -> Result:
        start = time.monotonic()
        with on_one_core():  # torch's threads would wait for each other behind the encoder's
            result = score()
        pause = (time.monotonic() - start) / _PREVIEW_SHARE_OF_TIME
        self._due = start + max(pause, _PREVIEW_EVERY_SECONDS)
        if self._interest is None:
            lesion, doubt = result.lesion_probability(0), result.patch_entropy(0)
            self._interest = doubt if lesion is None else np.maximum(doubt, lesion)
        return result

    def new_urgency(self, coarsest: PatchLevel) -> np.ndarray | None:
        """Rank the coarsest patches: in view, then doubtful or suspicious. None means as before."""
        box = self._focus() or self._box
        if self._interest is None or (self._followed and box == self._box):
            return None
        self._box, self._followed = box, True
        return self._interest + 2 * coarsest.touching(box) if box else self._interest
