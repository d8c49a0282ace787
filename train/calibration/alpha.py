"""Choosing the conformal rule and α from the numbers of calibration patients alone."""

import logging
from collections.abc import Sequence

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.reports.wording.guarantees import rule_shortfall
from napari_ufcmil.uncertainty.quantiles import default_alpha
from napari_ufcmil.uncertainty.slide_rules import SlideRule, Support, require_rule

from ..cohort.cohort import SlideLabel
from ..cohort.splitting.splits import patients_per_class

_log = logging.getLogger("ufcmil")

# The calibration slides of each fold.
CalibrationSplits = Sequence[Sequence[SlideLabel]]


def choose_rule(card: ModelCard, given: SlideRule | None) -> SlideRule:
    """The rule that is given, or else the model's own, or else the default."""
    rule = given or (card.calibration.rule if card.calibration else SlideRule.CLASS_CONDITIONAL)
    require_rule(rule, card.classes.negative)
    return rule


def support_of(
    folds: CalibrationSplits, classes: Classes, rule: SlideRule
) -> tuple[Support, tuple[int, ...]]:
    """The patients that count for a rule in the weakest fold, and its patients per class."""
    supports = []
    for slides in folds:
        per_class = patients_per_class(slides, classes)
        everyone = {slide.patient_id for slide in slides}
        positive = {slide.patient_id for slide in slides if slide.label != classes.negative}
        supports.append((rule.support(per_class, len(everyone), len(positive)), per_class))
    return min(supports)


def common_alpha(folds: CalibrationSplits, classes: Classes, rule: SlideRule) -> float:
    """The smallest usual α that every fold supports."""
    return default_alpha(*support_of(folds, classes, rule)[0])


def log_supported_alpha(
    folds: CalibrationSplits, classes: Classes, alpha: float | None, rule: SlideRule
) -> None:
    """Say, before anything is encoded, which α will be used, or that the model will abstain."""
    support, per_class = support_of(folds, classes, rule)
    chosen = alpha or default_alpha(*support)
    if support.patients < support.needed(chosen):
        reason = rule_shortfall(rule, support, per_class, chosen, classes)
        _log.warning(f"The model will abstain. {reason}")
    elif alpha is None:
        _log.info(f"α = {chosen:g} is the smallest of 0.05, 0.1 and 0.2 that this cohort supports.")
