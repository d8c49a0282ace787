"""The rules by name, and which calibration patients each counts."""

from enum import StrEnum
from typing import NamedTuple

from ..errors import UfcmilError
from .ranks import exact, patients_needed


class SlideRule(StrEnum):
    CLASS_CONDITIONAL = "class-conditional"
    MARGINAL = "marginal"
    FALSE_NEGATIVE = "false-negative"
    ONE_VS_REST = "one-vs-rest"


class PatchRule(StrEnum):
    """The values are column names in `patches.csv`."""

    FLAGGED = "flagged"
    CANNOT_RULE_OUT = "cannot_rule_out"
    FLAGGED_AREA = "flagged_area"
    LOOK_HERE = "look_here"


class Support(NamedTuple):
    """The patients that limit a slide rule's α, and the number of tests that share that α."""

    patients: int
    tests: int = 1

    def needed(self, alpha: float) -> int:
        return patients_needed(exact(alpha) / self.tests)


def require_rule(rule: SlideRule, negative: int | None) -> None:
    if rule == SlideRule.FALSE_NEGATIVE and negative is None:
        raise UfcmilError(
            f"The rule {rule} needs a negative class, and the model has none. "
            "Choose another --rule, or train with --negative."
        )
