"""Split conformal thresholds, and how many patients they need. Each patient gives one score."""

import math
from collections.abc import Sequence
from fractions import Fraction

from ..base.errors import UfcmilError

USUAL_ALPHAS = (0.05, 0.1, 0.2)


def require_alpha(alpha: float | None) -> None:
    if alpha is not None and not 0 < alpha < 1:
        raise UfcmilError(f"α must lie between 0 and 1, as in --alpha 0.05; got {alpha:g}.")


def conformal_rank(count: int, alpha: float | Fraction) -> int:
    """Return ⌈(n+1)(1-α)⌉, the rank of the threshold among n scores."""
    return math.ceil((count + 1) * (1 - as_fraction(alpha)))


def conformal_threshold(scores: Sequence[float], alpha: float | Fraction) -> float:
    """Return the score at the conformal rank; infinite, never clipped, if there are too few."""
    rank = conformal_rank(len(scores), alpha)
    return sorted(scores)[rank - 1] if rank <= len(scores) else math.inf


def lower_threshold(scores: Sequence[float], alpha: float) -> float:
    """Return the ⌊α(n+1)⌋-th smallest score; minus infinity if that rank is 0."""
    return -conformal_threshold([-score for score in scores], alpha)


def patients_needed(alpha: float | Fraction) -> int:
    """Return the fewest scores that give a finite threshold."""
    return math.ceil(1 / as_fraction(alpha)) - 1


def smallest_alpha(patients: int, tests: int = 1) -> float | None:
    """Return the smallest α that so many patients support, shared by `tests`, to three decimals."""
    return math.ceil(Fraction(1000 * tests, patients + 1)) / 1000 if patients >= tests else None


def default_alpha(patients: int, tests: int = 1) -> float:
    """Return the smallest usual α that so many patients support, or else the largest."""
    supported = (a for a in USUAL_ALPHAS if patients >= patients_needed(as_fraction(a) / tests))
    return next(supported, USUAL_ALPHAS[-1])


def as_fraction(alpha: float | Fraction) -> Fraction:
    """Return α as the fraction that its decimal digits state."""
    # In floating point 10 * (1 - 0.7) exceeds 3, and the rank would come out one too high.
    return alpha if isinstance(alpha, Fraction) else Fraction(str(float(alpha)))
