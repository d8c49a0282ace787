"""A model's calibration: the scores of its calibration patients, and the thresholds they give."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from ..base.errors import UfcmilError
from .probability import lesion_probability
from .quantiles import (
    as_fraction,
    conformal_threshold,
    lower_threshold,
    require_alpha,
    smallest_alpha,
)
from .risk import LossCurve
from .sizes import SizeRange
from .slide_rules import ConformalScores, SlideRule, Support, require_rule

_ROUND_ALPHAS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
# The fields of a calibration that the slide rules read.
VERDICT_FIELDS = ("class_scores", "marginal_scores", "one_vs_rest_scores", "missed_slides")


class PatchRule(StrEnum):
    """The rules for maps. The values are column names in `patches.csv`."""

    FLAGGED = "flagged"
    CANNOT_RULE_OUT = "cannot_rule_out"
    FLAGGED_AREA = "flagged_area"
    LOOK_HERE = "look_here"


@dataclass(frozen=True)
class CaseScores:
    """The calibration scores of whole cases, and the `fewest` and `most` slides that a case had."""

    class_scores: tuple[ConformalScores, ...]
    marginal_scores: ConformalScores
    one_vs_rest_scores: tuple[ConformalScores, ...]
    missed_slides: LossCurve
    fewest: int
    most: int


@dataclass(frozen=True)
class Calibration:
    """The calibration patients' scores, sorted and without ids: all that the rules need.

    α and the rule can therefore change without any slides. A rule whose scores are empty abstains.
    """

    alpha: float
    # For each class, 1 - p(class) of one slide per patient.
    class_scores: tuple[ConformalScores, ...]
    # The highest lesion probability of any finest patch, for one negative slide per patient.
    negative_maxima: ConformalScores = ()
    rule: SlideRule = SlideRule.CLASS_CONDITIONAL
    negative: int | None = None  # the index of the negative class
    # 1 - p(true class), and for each class 1 - p(true side of "it or the rest"), per patient.
    marginal_scores: ConformalScores = ()
    one_vs_rest_scores: tuple[ConformalScores, ...] = ()
    positive_maxima: ConformalScores = ()  # highest score of one positive slide per patient
    missed_slides: LossCurve = field(default_factory=LossCurve)
    flagged_area: LossCurve = field(default_factory=LossCurve)
    missed_lesion: LossCurve = field(default_factory=LossCurve)
    # The distance from the training slides, for one slide per patient.
    distances: ConformalScores = ()
    missed_foci: LossCurve = field(default_factory=LossCurve)
    sizes: SizeRange | None = None
    # None if no patient had several slides.
    cases: CaseScores | None = None

    def __post_init__(self) -> None:
        require_alpha(self.alpha)
        scores = (
            *(*self.class_scores, *self.one_vs_rest_scores, self.marginal_scores),
            *(self.negative_maxima, self.positive_maxima, self.distances),
        )
        if not all(np.isfinite(each).all() for each in scores):
            raise UfcmilError("Some calibration scores are not finite numbers.")
        if self.rule == SlideRule.ONE_VS_REST and not self.one_vs_rest_scores:
            raise UfcmilError(f"The calibration has no scores for the rule {self.rule}.")
        require_rule(self.rule, self.negative)
        if self.of_cases and not (
            len(self.of_cases.class_scores) == len(self.of_cases.one_vs_rest_scores)
            and len(self.of_cases.class_scores) == len(self.class_scores)
        ):
            raise UfcmilError("The cases were calibrated with other classes than the slides.")

    @cached_property
    def of_cases(self) -> "Calibration | None":
        """The same rule and α, for the scores of whole cases."""
        if self.cases is None:
            return None
        return replace(
            self, cases=None, **{name: getattr(self.cases, name) for name in VERDICT_FIELDS}
        )

    def for_case_of(self, slides: int) -> "Calibration | None":
        """Return `of_cases` if it has enough cases, and their range includes so many slides."""
        fits = self.cases and self.cases.fewest <= slides <= self.cases.most
        return self.of_cases if fits and self.of_cases and not self.of_cases.abstains else None

    @property
    def counts_foci(self) -> bool:
        """Whether the guarantee of ruling out covers foci as well as area."""
        return self.missed_foci.patients > 0

    @property
    def patients(self) -> tuple[int, ...]:
        """The number of calibration patients of each class."""
        return tuple(map(len, self.class_scores))

    @property
    def support(self) -> Support:
        everyone, positive = len(self.marginal_scores), self.missed_slides.patients
        return self.rule.support(self.patients, everyone, positive)

    @property
    def abstains(self) -> bool:
        """Whether the slide rule has too few patients for α."""
        return not self.supports(self.alpha)

    @property
    def offered_alphas(self) -> list[float]:
        """The smallest α that the slide rule supports, and the round values above it."""
        choices = {*_ROUND_ALPHAS, self.alpha, smallest_alpha(*self.support) or self.alpha}
        return sorted(alpha for alpha in choices if alpha < 1 and self.supports(alpha))

    def supports(self, alpha: float) -> bool:
        return self.support.patients >= self.support.needed(alpha)

    def prediction_sets(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the classes that the slide rule cannot exclude: `[..., C]`, as `probabilities` is.

        On patches' probabilities this is threshold transfer, which carries no guarantee.
        """
        # A class that can never be excluded would make itself the only possible verdict.
        if self.abstains:
            return np.ones(probabilities.shape, bool)
        match self.rule:
            case SlideRule.FALSE_NEGATIVE:
                return self._negative_or_likeliest(probabilities)
            case SlideRule.CLASS_CONDITIONAL:
                thresholds = [conformal_threshold(each, self.alpha) for each in self.class_scores]
            case SlideRule.MARGINAL:
                thresholds = [conformal_threshold(self.marginal_scores, self.alpha)]
            case SlideRule.ONE_VS_REST:  # a test of each class, with Bonferroni's correction
                alpha = as_fraction(self.alpha) / len(self.one_vs_rest_scores)
                thresholds = [conformal_threshold(each, alpha) for each in self.one_vs_rest_scores]
        return 1 - probabilities <= np.array(thresholds)

    def _negative_or_likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the negative class below a threshold, and else the likeliest lesion class."""
        assert self.negative is not None
        threshold = self.missed_slides.threshold(self.alpha) or 0
        classes = np.arange(probabilities.shape[-1])
        likeliest = np.where(classes == self.negative, -1, probabilities).argmax(-1)
        positive = lesion_probability(probabilities, self.negative) >= threshold
        return np.where(positive, likeliest, self.negative)[..., None] == classes

    @property
    def flag_threshold(self) -> float:
        """The lesion probability strictly above which a patch is flagged."""
        return conformal_threshold(self.negative_maxima, self.alpha)

    def patch_threshold(self, rule: PatchRule) -> float | None:
        """Return a rule's threshold, or None if the calibration cannot support it at α."""
        if rule == PatchRule.FLAGGED_AREA:
            return self.flagged_area.threshold(self.alpha)
        if rule == PatchRule.CANNOT_RULE_OUT:
            by_area = self.missed_lesion.threshold(self.alpha)
            by_foci = self.missed_foci.threshold(self.alpha) if self.counts_foci else by_area
            return None if by_area is None or by_foci is None else min(by_area, by_foci)
        if rule == PatchRule.FLAGGED:
            value = self.flag_threshold
        else:
            value = lower_threshold(self.positive_maxima, self.alpha)
        return value if math.isfinite(value) else None

    def patch_patients(self, rule: PatchRule) -> int:
        """Return the number of calibration patients that a rule's threshold rests on."""
        return {
            PatchRule.FLAGGED: len(self.negative_maxima),
            PatchRule.FLAGGED_AREA: self.flagged_area.patients,
            PatchRule.LOOK_HERE: len(self.positive_maxima),
            PatchRule.CANNOT_RULE_OUT: self.missed_lesion.patients,
        }[rule]

    def marks(
        self, rule: PatchRule, lesion: np.ndarray, unfamiliar: np.ndarray | None = None
    ) -> np.ndarray:
        """Return which finest patches a rule picks, given their `[N]` lesion probabilities.

        Without a threshold, nothing is flagged or ruled out. No `unfamiliar` patch is ruled out.
        """
        threshold = self.patch_threshold(rule)
        if rule in (PatchRule.FLAGGED, PatchRule.FLAGGED_AREA):
            return lesion > (math.inf if threshold is None else threshold)
        kept = lesion >= (-math.inf if threshold is None else threshold)
        if rule == PatchRule.CANNOT_RULE_OUT:
            kept |= self.marks(PatchRule.FLAGGED, lesion)
            return kept if unfamiliar is None else kept | unfamiliar
        return kept
