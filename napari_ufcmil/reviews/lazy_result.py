"""A result whose patch scores stay on disk, so that a worklist can hold thousands."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from ..base.errors import UfcmilError
from ..model.card import ModelCard
from ..results import ruling
from ..results.regions import largest_focus_um
from ..results.result import Result, SlideScores
from ..results.ruling import Outcome
from ..results.storage import load_result

_CARDS: WeakValueDictionary[str, ModelCard] = WeakValueDictionary()


class RowSummary(NamedTuple):
    """What a row shows and is sorted by. Without thresholds, it has no class or confidence."""

    outcome: Outcome
    unfamiliar: bool
    likeliest: str
    confidence: float | None


@dataclass(frozen=True, eq=False)
class LazyResult:
    """A result's slide-level scores, and where to load its patch scores from.

    They are in `folder`, or in `unsaved` until the result has been written.
    """

    scores: SlideScores
    folder: Path | None = None
    unsaved: Result | None = None

    @classmethod
    def of(cls, result: Result, folder: Path | None = None) -> "LazyResult":
        return cls(_shared(result.without_patches()), folder, None if folder else result)

    @cached_property
    def summary(self) -> RowSummary:
        scores = self.scores
        shown = ruling.shown_probability(scores) if scores.card.calibration else ("", None)
        return RowSummary(ruling.outcome(scores), bool(ruling.unfamiliar(scores)), *shown)

    @cached_property
    def largest_focus_um(self) -> float:
        return largest_focus_um(self.load())

    def load(self) -> Result:
        """Load the result with its patch scores."""
        stored = self.unsaved or load_result(self.folder or Path())
        if stored.origin != self.scores.origin:
            raise UfcmilError(
                f"{self.folder}: another program has replaced this result. Open the folder again."
            )
        return replace(stored, **vars(self.scores))


def _shared(scores: SlideScores) -> SlideScores:
    """Share equal model cards between results, since each holds all calibration scores."""
    card = _CARDS.setdefault(scores.model.sha256, scores.card)
    return replace(scores, card=card) if card == scores.card else scores
