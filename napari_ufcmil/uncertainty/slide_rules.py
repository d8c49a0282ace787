"""The rules behind a verdict. Each has its patients, its sets and its promise in one class."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..base.errors import UfcmilError
from .probability import lesion_probability
from .ranks import conformal_threshold, exact, patients_needed

if TYPE_CHECKING:
    from .conformal import Calibration

Scores = tuple[float, ...]


class SlideRule(StrEnum):
    CLASS_CONDITIONAL = "class-conditional"
    MARGINAL = "marginal"
    FALSE_NEGATIVE = "false-negative"
    ONE_VS_REST = "one-vs-rest"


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


class Patients(NamedTuple):
    """How many calibration patients there are."""

    per_class: Sequence[int]
    everyone: int
    positive: int


class Rule(ABC):
    # promises.py fills in {like}, {rate}, {positive} and {negative}.
    promise: str
    # The patients that its support counts, and whether its promise covers positive ones alone.
    whose = "calibration patients"
    bounds_misses = False

    @abstractmethod
    def support(self, patients: Patients) -> Support: ...

    @abstractmethod
    def sets(self, calibration: "Calibration", probabilities: np.ndarray) -> np.ndarray:
        """The prediction sets, `[..., C]` booleans. It is called only where α is supported."""


class ClassConditional(Rule):
    promise = "Of cases of any one class, {like} {rate} are called another class."
    whose = "calibration patients in the smallest class"
    bounds_misses = True

    def support(self, patients: Patients) -> Support:
        return Support(min(patients.per_class))

    def sets(self, calibration: "Calibration", probabilities: np.ndarray) -> np.ndarray:
        thresholds = [
            conformal_threshold(each, calibration.alpha) for each in calibration.class_scores
        ]
        return 1 - probabilities <= np.array(thresholds)


class Marginal(Rule):
    promise = "Of all cases {like} {rate} are called a wrong class; a rare class may fare worse."

    def support(self, patients: Patients) -> Support:
        return Support(patients.everyone)

    def sets(self, calibration: "Calibration", probabilities: np.ndarray) -> np.ndarray:
        threshold = conformal_threshold(calibration.marginal_scores, calibration.alpha)
        return 1 - probabilities <= np.array([threshold])


class FalseNegative(Rule):
    """The rule that says negative below a threshold, and else the likeliest lesion class."""

    promise = (
        "Of truly {positive} cases {like} {rate} are called {negative}; nothing bounds other "
        "mistakes."
    )
    whose = "positive calibration patients"
    bounds_misses = True

    def support(self, patients: Patients) -> Support:
        return Support(patients.positive)

    def sets(self, calibration: "Calibration", probabilities: np.ndarray) -> np.ndarray:
        threshold, negative = (
            calibration.missed_slides.threshold(calibration.alpha),
            calibration.negative,
        )
        assert negative is not None
        classes = np.arange(probabilities.shape[-1])
        likeliest = np.where(classes == negative, -1, probabilities).argmax(-1)
        positive = lesion_probability(probabilities, negative) >= (threshold or 0)
        return np.where(positive, likeliest, negative)[..., None] == classes


class OneVsRest(Rule):
    """A test of each class against the rest, made marginal by Bonferroni's correction."""

    promise = Marginal.promise

    def support(self, patients: Patients) -> Support:
        return Support(patients.everyone, len(patients.per_class))

    def sets(self, calibration: "Calibration", probabilities: np.ndarray) -> np.ndarray:
        scores = calibration.one_vs_rest_scores
        alpha = exact(calibration.alpha) / len(scores)
        return 1 - probabilities <= np.array([conformal_threshold(each, alpha) for each in scores])


SLIDE_RULES: dict[SlideRule, Rule] = {
    SlideRule.CLASS_CONDITIONAL: ClassConditional(),
    SlideRule.MARGINAL: Marginal(),
    SlideRule.FALSE_NEGATIVE: FalseNegative(),
    SlideRule.ONE_VS_REST: OneVsRest(),
}
