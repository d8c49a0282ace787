"""Giving a model its thresholds, and telling the user what they will and do promise."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from napari_ufcmil.base.device import usable_precision
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Classes, Zoom
from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.model.model import Bundle
from napari_ufcmil.reports.wording.promises import (
    all_promises,
    cases_promise,
    describe_luck,
    rule_shortfall,
)
from napari_ufcmil.uncertainty.ranks import default_alpha
from napari_ufcmil.uncertainty.slide_rules import (
    SLIDE_RULES,
    Patients,
    SlideRule,
    Support,
    require_rule,
)

from ..cohort.cohort import Cohort, Labelled, Member
from ..cohort.population import population_of
from ..cohort.splits import patients_per_class
from .patients import calibrate_on, score_slides

_log = logging.getLogger("ufcmil")


def choose_rule(card: ModelCard, given: SlideRule | None) -> SlideRule:
    rule = given or (card.calibration.rule if card.calibration else SlideRule.CLASS_CONDITIONAL)
    require_rule(rule, card.classes.negative)
    return rule


def support_of(
    folds: Sequence[Sequence[Labelled]], classes: Classes, rule: SlideRule
) -> tuple[Support, tuple[int, ...]]:
    """The weakest support of any fold's calibration slides, and its patients per class."""
    supports = []
    for slides in folds:
        per_class = patients_per_class(slides, classes)
        everyone = {slide.patient_id for slide in slides}
        positive = {slide.patient_id for slide in slides if slide.label != classes.negative}
        patients = Patients(per_class, len(everyone), len(positive))
        supports.append((SLIDE_RULES[rule].support(patients), per_class))
    return min(supports)


def common_alpha(folds: Sequence[Sequence[Labelled]], classes: Classes, rule: SlideRule) -> float:
    return default_alpha(*support_of(folds, classes, rule)[0])


def foresee_alpha(
    folds: Sequence[Sequence[Labelled]], classes: Classes, alpha: float | None, rule: SlideRule
) -> None:
    """Say, before anything is encoded, what each fold's calibration slides will support."""
    support, per_class = support_of(folds, classes, rule)
    chosen = alpha or default_alpha(*support)
    if support.patients < support.needed(chosen):
        reason = rule_shortfall(rule, support, per_class, chosen, classes)
        _log.warning(f"The model will abstain. {reason}")
    elif alpha is None:
        _log.info(f"α = {chosen:g} is the smallest of 0.05, 0.1 and 0.2 that this cohort supports.")


def calibrated(
    bundle: Bundle,
    cohort: Cohort,
    members: Sequence[Member],
    alpha: float | None,
    rule: SlideRule,
    progress: Progress,
    say_promises: bool = True,
) -> Bundle:
    scored = score_slides(bundle, cohort, members, progress)
    calibration = calibrate_on(scored, cohort.classes, alpha, bundle.card.seed, rule)
    population = population_of(cohort, members, (len(each.patch_logits[-1]) for each in scored))
    if say_promises:
        verdict, *others = all_promises(calibration, cohort.classes)
        patients = len(calibration.marginal_scores)
        _log.info(f"Calibrated on {patients} patients at α = {calibration.alpha:g}.")
        _log.log(logging.WARNING if calibration.abstains else logging.INFO, verdict)
        if not calibration.abstains:
            others.append(f"Cases: {cases_promise(calibration, cohort.classes)}")
        _log.info("\n".join(filter(None, [*others, describe_luck(calibration)])))
    if guided := bundle.card.guided:
        scored = score_slides(bundle.at_zoom(Zoom.GUIDED), cohort, members, progress)
        own = calibrate_on(scored, cohort.classes, calibration.alpha, bundle.card.seed, rule)
        guided = replace(guided, calibration=own)
    slides = tuple(sorted(member.fingerprint for member in members))
    card = replace(bundle.card, calibration=calibration, guided=guided, calibrated_on=slides)
    return replace(bundle, card=replace(card, calibration_slides=population))


def require_own_precision(path: Path, bundle: Bundle, device: torch.device) -> None:
    precision = bundle.card.pipeline.precision
    if usable_precision(precision, device) != precision:
        raise UfcmilError(
            f"{path}: its thresholds must be set and tested at {precision}, which {device} lacks. "
            "Use a GPU like the one that extracted the features, or extract with --precision fp32. "
            "Or recalibrate it here on other slides, with `calibrate --model`."
        )
