"""How large the calibration slides were. A slide's highest score grows with its area."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..base.errors import UfcmilError
from .risk import MOST_STEPS, LossCurve

Misfit = Literal["larger", "smaller"]

_TIMES_BEYOND = 2
# An estimate is widened by this factor wherever the curve leaves a bound open.
_SLACK = 4
_ROUNDING = 1e-9
# Steps this large come from patches whose scores tie, and say nothing of their number.
_TIED_STEP = 0.25


@dataclass(frozen=True)
class SizeRange:
    """The fewest and the most finest tissue patches of a calibration slide."""

    fewest: int
    most: int
    estimated: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.fewest <= self.most:
            raise UfcmilError("The calibration slides' sizes are not a range.")

    def misfit(self, patches: int) -> Misfit | None:
        """Whether a slide is more than twice beyond the range, and on which side."""
        if patches > _TIMES_BEYOND * self.most:
            return "larger"
        return "smaller" if _TIMES_BEYOND * patches < self.fewest else None


def estimated_range(flagged_area: LossCurve) -> SizeRange | None:
    """Estimate the sizes from the negative slides' curve, for a model that did not keep them.

    Each patch adds 1 / (its slide's patches × its patient's slides) to that curve. A short curve
    shows these steps. A long one was thinned to the last loss before each of 1,000 marks, and
    falls short of each mark by a random part of one step.
    """
    if len(flagged_area.losses) < 2:
        return None
    losses, spacing = np.array(flagged_area.losses), flagged_area.patients / MOST_STEPS
    steps = np.diff(losses, append=flagged_area.patients)
    steps, short = steps[steps > _ROUNDING], -losses % spacing
    short = short[(short > _ROUNDING) & (short < spacing - _ROUNDING)]
    if not steps.size or steps.min() > _TIED_STEP:
        return None
    smallest, largest = steps.min(), steps.max()
    if len(short) > MOST_STEPS / 4 and (typical := 4 * np.quantile(short, 0.25)) < 0.7 * spacing:
        smallest, largest = min(smallest, typical / _SLACK), short.max()
    most = max(1, round(1 / smallest))
    return SizeRange(min(most, max(1, round(1 / largest / _SLACK))), most, estimated=True)
