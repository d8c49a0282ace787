"""The sizes of the calibration slides, estimated for a model of format 5, which lacks them."""

import numpy as np

from ..uncertainty.risk import MAX_STEPS, LossCurve
from ..uncertainty.sizes import SizeRange

# An estimate is widened by this factor wherever the curve leaves a bound open.
_SLACK = 4
_ROUNDING = 1e-9
# Steps this large come from patches whose scores tie, and say nothing of their number.
_TIED_STEP = 0.25


def estimated_range(flagged_area: LossCurve) -> SizeRange | None:
    """Estimate the slides' sizes from the negative slides' curve of flagged area.

    Each patch adds 1 / (its slide's patches × its patient's slides) to that curve. A short curve
    shows these steps. A long one was thinned to the last loss before each of 1,000 marks, and
    falls short of each mark by a random part of one step.
    """
    if len(flagged_area.losses) < 2:
        return None
    losses, spacing = np.array(flagged_area.losses), flagged_area.patients / MAX_STEPS
    steps = np.diff(losses, append=flagged_area.patients)
    steps, short = steps[steps > _ROUNDING], -losses % spacing
    short = short[(short > _ROUNDING) & (short < spacing - _ROUNDING)]
    if not steps.size or steps.min() > _TIED_STEP:
        return None
    smallest, largest = steps.min(), steps.max()
    if len(short) > MAX_STEPS / 4 and (typical := 4 * np.quantile(short, 0.25)) < 0.7 * spacing:
        smallest, largest = min(smallest, typical / _SLACK), short.max()
    most = max(1, round(1 / smallest))
    return SizeRange(min(most, max(1, round(1 / largest / _SLACK))), most, estimated=True)
