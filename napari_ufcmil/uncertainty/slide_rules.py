"""The conformal rules for a slide's verdict, and how many calibration patients each needs."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ..base.errors import UfcmilError
from .quantiles import as_fraction, patients_needed

ConformalScores = tuple[float, ...]


class Support(NamedTuple):
    """The number of patients that limits a slide rule's α, and of the tests that share that α."""

    patients: int
    tests: int = 1

    def needed(self, alpha: float) -> int:
        """Return the fewest patients that give a threshold at α."""
        return patients_needed(as_fraction(alpha) / self.tests)


class SlideRule(StrEnum):
    """A rule that turns a slide's probabilities into a set. `Calibration` applies them."""

    CLASS_CONDITIONAL = "class-conditional"
    MARGINAL = "marginal"
    FALSE_NEGATIVE = "false-negative"
    ONE_VS_REST = "one-vs-rest"

    @property
    def bounds_misses(self) -> bool:
        """Whether the rule bounds the error rate among positive patients alone."""
        return self in (SlideRule.CLASS_CONDITIONAL, SlideRule.FALSE_NEGATIVE)

    def support(self, per_class: Sequence[int], everyone: int, positive: int) -> Support:
        """Return the rule's support, from the numbers of calibration patients.

        A patient with slides of several classes counts in each of `per_class`, and once elsewhere.
        """
        match self:
            case SlideRule.CLASS_CONDITIONAL:
                return Support(min(per_class))
            case SlideRule.FALSE_NEGATIVE:
                return Support(positive)
            case SlideRule.ONE_VS_REST:
                return Support(everyone, len(per_class))
        return Support(everyone)


def require_rule(rule: SlideRule, negative: int | None) -> None:
    """Refuse a rule that needs a negative class, if the model's `negative` index is None."""
    if rule == SlideRule.FALSE_NEGATIVE and negative is None:
        raise UfcmilError(
            f"The rule {rule} needs a negative class, and the model has none. "
            "Choose another --rule, or train with --negative."
        )
