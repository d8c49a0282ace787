"""Split conformal rules. Every score stands for one calibration patient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..errors import UfcmilError

USUAL_ALPHAS = (0.05, 0.1, 0.2)


def require_alpha(alpha: float | None) -> None:
    if alpha is not None and not 0 < alpha < 1:
        raise UfcmilError(f"α must lie between 0 and 1, as in --alpha 0.05; got {alpha:g}.")


def conformal_threshold(scores: Sequence[float], alpha: float) -> float:
    """The ⌈(n+1)(1-α)⌉-th smallest score; infinite, never clipped, if there are too few."""
    rank = math.ceil((len(scores) + 1) * (1 - _exact(alpha)))
    return sorted(scores)[rank - 1] if rank <= len(scores) else math.inf


def patients_needed(alpha: float) -> int:
    """The fewest scores that give a finite threshold."""
    return math.ceil(1 / _exact(alpha)) - 1


def smallest_alpha(patients: int) -> float | None:
    """The smallest α that so many patients support, rounded up to three decimals."""
    return math.ceil(Fraction(1000, patients + 1)) / 1000 if patients else None


def default_alpha(patients: int) -> float:
    """The smallest usual α that so many patients support, or else the largest."""
    supported = (alpha for alpha in USUAL_ALPHAS if patients >= patients_needed(alpha))
    return next(supported, USUAL_ALPHAS[-1])


@dataclass(frozen=True)
class Calibration:
    """Scores are kept, sorted and without ids, so that α can change without the slides.

    `class_scores[c]` holds 1 - p(c) for one slide of class c per patient. `negative_maxima` holds
    the highest lesion probability among the finest patches of one negative slide per patient.
    """

    alpha: float
    class_scores: tuple[tuple[float, ...], ...]
    negative_maxima: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require_alpha(self.alpha)

    @property
    def patients(self) -> tuple[int, ...]:
        return tuple(map(len, self.class_scores))

    @property
    def abstains(self) -> bool:
        """Whether some class has too few patients for α."""
        return min(self.patients) < patients_needed(self.alpha)

    def prediction_sets(self, probabilities: np.ndarray) -> np.ndarray:
        """`[..., C]` booleans: the classes that cannot be excluded, each by its own threshold.

        On a slide's probabilities this is the class-conditional set. On patches' it is threshold
        transfer, which carries no guarantee.
        """
        # A class that can never be excluded would make itself the only possible verdict.
        if self.abstains:
            return np.ones(probabilities.shape, bool)
        thresholds = [conformal_threshold(scores, self.alpha) for scores in self.class_scores]
        return 1 - probabilities <= np.array(thresholds)

    @property
    def flag_threshold(self) -> float:
        """Patches whose lesion probability is strictly above this are flagged."""
        return conformal_threshold(self.negative_maxima, self.alpha)

    @property
    def can_flag(self) -> bool:
        return math.isfinite(self.flag_threshold)


def _exact(alpha: float) -> Fraction:
    # In floating point 10 * (1 - 0.7) exceeds 3, and the rank would come out one too high.
    return Fraction(str(float(alpha)))
