"""The calibrate step: conformal thresholds from slides that the model has never seen."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from napari_ufcmil.base.progress import Progress, no_progress
from napari_ufcmil.base.settings import Zoom
from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.model.model import TrainedModel
from napari_ufcmil.reports.wording.guarantees import (
    all_promises,
    cases_promise,
    describe_true_error_rate,
)
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from ..calibration.conformal import compute_calibration, score_slides
from ..cohort.bags import BagCache
from ..cohort.cohort import Cohort, CohortSlide
from ..cohort.population import population_of
from ..fitting.outliers import widened_detector

_log = logging.getLogger("ufcmil")


def calibrate(
    model: TrainedModel,
    cohort: Cohort,
    slides: Sequence[CohortSlide],
    alpha: float | None,
    rule: SlideRule = SlideRule.CLASS_CONDITIONAL,
    progress: Progress = no_progress,
) -> TrainedModel:
    """Return the model with thresholds for full zoom, and for guided zoom if it has that.

    Without an `alpha`, it gets the smallest usual error rate that the `slides` support.
    """
    seed, guided = model.card.seed, model.card.guided
    scored = score_slides(model, cohort, slides, progress)
    calibration = compute_calibration(scored, cohort.classes, alpha, seed, rule)
    population = population_of(cohort, slides, (len(each.patch_logits[-1]) for each in scored))
    if guided:
        scored = score_slides(model.at_zoom(Zoom.GUIDED), cohort, slides, progress)
        when_guided = compute_calibration(scored, cohort.classes, calibration.alpha, seed, rule)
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
    model: TrainedModel,
    cohort: Cohort,
    slides: Sequence[CohortSlide],
    alpha: float | None,
    rule: SlideRule,
    progress: Progress,
) -> TrainedModel:
    """Calibrate a model for another lab, and raise its outlier limits to accept these slides."""
    model = calibrate(model, cohort, slides, alpha, rule, progress)
    log_guarantees(model.card)
    if not model.outlier_detector:
        return model
    bags = BagCache(cohort)  # with the old limits, a new lab's stain would hide most of every map
    return replace(model, outlier_detector=widened_detector(model, bags, bags.with_tissue(slides)))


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
    _log.info("\n".join(filter(None, [*others, describe_true_error_rate(calibration)])))
