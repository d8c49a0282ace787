"""The calibrate step: conformal thresholds from slides that the model has never seen."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from napari_ufcmil.base.progress import Progress, silent
from napari_ufcmil.base.settings import Zoom
from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.model.model import Bundle
from napari_ufcmil.reports.wording.promises import all_promises, cases_promise, describe_luck
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from ..calibration.patients import calibrate_on, score_slides
from ..cohort.bags import Bags
from ..cohort.cohort import Cohort, Member
from ..cohort.population import population_of
from ..fitting.known import admitting

_log = logging.getLogger("ufcmil")


def calibrate(
    model: Bundle,
    cohort: Cohort,
    slides: Sequence[Member],
    alpha: float | None,
    rule: SlideRule = SlideRule.CLASS_CONDITIONAL,
    progress: Progress = silent,
) -> Bundle:
    """Return the model with thresholds for full zoom, and for guided zoom if it has that.

    Without an `alpha`, it gets the smallest usual error rate that the `slides` support.
    """
    seed, guided = model.card.seed, model.card.guided
    scored = score_slides(model, cohort, slides, progress)
    calibration = calibrate_on(scored, cohort.classes, alpha, seed, rule)
    population = population_of(cohort, slides, (len(each.patch_logits[-1]) for each in scored))
    if guided:
        scored = score_slides(model.at_zoom(Zoom.GUIDED), cohort, slides, progress)
        when_guided = calibrate_on(scored, cohort.classes, calibration.alpha, seed, rule)
        guided = replace(guided, calibration=when_guided)
    card = replace(
        model.card,
        calibration=calibration,
        guided=guided,
        calibrated_on=tuple(sorted(slide.fingerprint for slide in slides)),
        calibration_slides=population,
    )
    return replace(model, card=card)


def recalibrate(
    model: Bundle,
    cohort: Cohort,
    slides: Sequence[Member],
    alpha: float | None,
    rule: SlideRule,
    progress: Progress,
) -> Bundle:
    """Calibrate a model for another lab, and raise its outlier limits to accept these slides."""
    model = calibrate(model, cohort, slides, alpha, rule, progress)
    log_guarantees(model.card)
    if not model.known:
        return model
    bags = Bags(cohort)  # with the old limits, a new lab's stain would hide most of every map
    return replace(model, known=admitting(model, bags, bags.with_tissue(slides)))


def log_guarantees(card: ModelCard) -> None:
    """Tell the user what a calibrated model guarantees, or why it abstains."""
    calibration, classes = card.calibration, card.classes
    assert calibration
    verdict, *others = all_promises(calibration, classes)
    patients = len(calibration.marginal_scores)
    _log.info(f"Calibrated on {patients} patients at α = {calibration.alpha:g}.")
    _log.log(logging.WARNING if calibration.abstains else logging.INFO, verdict)
    if not calibration.abstains:
        others.append(f"Cases: {cases_promise(calibration, classes)}")
    _log.info("\n".join(filter(None, [*others, describe_luck(calibration)])))
