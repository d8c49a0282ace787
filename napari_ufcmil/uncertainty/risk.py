"""Conformal risk control: the most useful λ with (Σ losses + 1) / (n + 1) ≤ α."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..base.errors import UfcmilError
from .quantiles import as_fraction

MAX_STEPS = 1000
_ROUNDING = 1e-9


class WeightedScores(NamedTuple):
    """One slide's `[N]` scores, and the loss that each adds if the threshold λ misses it.

    If the weights sum to less than 1, the rest is lost at any λ.
    """

    scores: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class LossCurve:
    """The patients' summed loss at each candidate λ, from the safest λ to the most useful."""

    patients: int = 0
    thresholds: tuple[float, ...] = ()
    losses: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.thresholds) != len(self.losses):
            raise UfcmilError("A loss curve needs one loss for each threshold.")
        finite = np.isfinite([self.thresholds, self.losses]).all()
        if not (finite and bool(self.losses) <= self.patients < 2**31):
            raise UfcmilError("A loss curve needs patients, and finite numbers.")

    def threshold(self, alpha: float) -> float | None:
        """Return the most useful λ that meets α, or None if none does."""
        budget = float(as_fraction(alpha) * (self.patients + 1) - 1)
        within = bisect_right(self.losses, budget + _ROUNDING)
        return self.thresholds[within - 1] if within else None

    @property
    def unavoidable(self) -> float:
        """The mean loss at the safest λ."""
        return self.losses[0] / self.patients if self.losses else 1.0


def loss_below(patients: Sequence[Sequence[WeightedScores]]) -> LossCurve:
    """Return the loss of scores strictly below λ, from each patient's slides on average."""
    if not patients:
        return LossCurve()
    scores = np.concatenate([slide.scores for slides in patients for slide in slides])
    weights = np.concatenate(
        [slide.weights.astype(np.float64) / len(slides) for slides in patients for slide in slides]
    )
    thresholds, place = np.unique(scores, return_inverse=True)
    at_or_above = np.cumsum(np.bincount(place, weights)[::-1])[::-1]
    losses = np.maximum(len(patients) - at_or_above, 0)
    if len(losses) > MAX_STEPS:
        # Dropping candidates errs only on the safe side, by at most 0.001 of risk.
        step = np.ceil((losses - losses[0]) * MAX_STEPS / len(patients))
        kept = np.append(np.diff(step) > 0, True)
        thresholds, losses = thresholds[kept], losses[kept]
    return LossCurve(len(patients), tuple(thresholds.tolist()), tuple(losses.tolist()))


def loss_above(patients: Sequence[Sequence[WeightedScores]]) -> LossCurve:
    """Return the loss of scores strictly above λ, as `loss_below` does."""
    mirrored = loss_below(
        [[WeightedScores(-s.scores, s.weights) for s in slides] for slides in patients]
    )
    return replace(mirrored, thresholds=tuple(-value for value in mirrored.thresholds))
