"""The rules behind a verdict. Each has its patients, its sets and its promise in one class."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .probability import lesion_probability
from .ranks import conformal_threshold, exact
from .risk import LossCurve
from .rules import SlideRule, Support

Scores = tuple[float, ...]


class Patients(NamedTuple):
    """How many calibration patients there are."""

    per_class: Sequence[int]
    everyone: int
    positive: int


class Evidence(Protocol):
    """What a rule may read of a calibration."""

    @property
    def alpha(self) -> float: ...
    @property
    def negative(self) -> int | None: ...
    @property
    def class_scores(self) -> tuple[Scores, ...]: ...
    @property
    def marginal_scores(self) -> Scores: ...
    @property
    def one_vs_rest_scores(self) -> tuple[Scores, ...]: ...
    @property
    def missed_slides(self) -> LossCurve: ...


class Rule(ABC):
    # promises.py fills in {like}, {rate}, {positive} and {negative}.
    promise: str

    @abstractmethod
    def support(self, patients: Patients) -> Support: ...

    @abstractmethod
    def sets(self, evidence: Evidence, probabilities: np.ndarray) -> np.ndarray:
        """`[..., C]` booleans. Called only where the patients support α."""


class ClassConditional(Rule):
    promise = "Of cases of any one class, {like} {rate} are called another class."

    def support(self, patients: Patients) -> Support:
        return Support(min(patients.per_class))

    def sets(self, evidence: Evidence, probabilities: np.ndarray) -> np.ndarray:
        thresholds = [conformal_threshold(each, evidence.alpha) for each in evidence.class_scores]
        return 1 - probabilities <= np.array(thresholds)


class Marginal(Rule):
    promise = "Of all cases {like} {rate} are called a wrong class; a rare class may fare worse."

    def support(self, patients: Patients) -> Support:
        return Support(patients.everyone)

    def sets(self, evidence: Evidence, probabilities: np.ndarray) -> np.ndarray:
        threshold = conformal_threshold(evidence.marginal_scores, evidence.alpha)
        return 1 - probabilities <= np.array([threshold])


class FalseNegative(Rule):
    """Negative below the threshold; else the most probable lesion class."""

    promise = (
        "Of truly {positive} cases {like} {rate} are called {negative}; nothing bounds other "
        "mistakes."
    )

    def support(self, patients: Patients) -> Support:
        return Support(patients.positive)

    def sets(self, evidence: Evidence, probabilities: np.ndarray) -> np.ndarray:
        threshold, negative = evidence.missed_slides.threshold(evidence.alpha), evidence.negative
        assert negative is not None
        classes = np.arange(probabilities.shape[-1])
        likeliest = np.where(classes == negative, -1, probabilities).argmax(-1)
        positive = lesion_probability(probabilities, negative) >= (threshold or 0)
        return np.where(positive, likeliest, negative)[..., None] == classes


class OneVsRest(Rule):
    """Bonferroni's correction makes it a marginal rule."""

    promise = Marginal.promise

    def support(self, patients: Patients) -> Support:
        return Support(patients.everyone, len(patients.per_class))

    def sets(self, evidence: Evidence, probabilities: np.ndarray) -> np.ndarray:
        scores = evidence.one_vs_rest_scores
        alpha = exact(evidence.alpha) / len(scores)
        return 1 - probabilities <= np.array([conformal_threshold(each, alpha) for each in scores])


SLIDE_RULES: dict[SlideRule, Rule] = {
    SlideRule.CLASS_CONDITIONAL: ClassConditional(),
    SlideRule.MARGINAL: Marginal(),
    SlideRule.FALSE_NEGATIVE: FalseNegative(),
    SlideRule.ONE_VS_REST: OneVsRest(),
}
