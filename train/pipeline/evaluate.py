"""The evaluate step: a model's metrics on slides that it was not trained or calibrated on."""

from collections.abc import Sequence
from typing import Any

from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Zoom
from napari_ufcmil.model.model import TrainedModel

from ..calibration.conformal import score_slides
from ..cohort.cohort import Cohort, CohortSlide
from ..evaluation.evaluation import ModelEvaluation
from ..evaluation.froc import evaluate_froc
from ..evaluation.guided_metrics import evaluate_zoom
from ..evaluation.metrics import evaluate_slides
from ..evaluation.observed import observe_transfer
from ..evaluation.patch_metrics import evaluate_maps
from ..evaluation.predictions import Predictions


def evaluate(
    model: TrainedModel, cohort: Cohort, slides: Sequence[CohortSlide], progress: Progress
) -> ModelEvaluation:
    """Score the slides with a calibrated model, and measure it."""
    card, calibration = model.card, model.card.calibration
    assert calibration
    scored = score_slides(model, cohort, slides, progress)
    metrics = evaluate_slides(scored, card.classes, calibration, card.seed)
    metrics["maps"] = evaluate_maps(scored, card.classes)
    metrics["transfer"] = observe_transfer(scored, card.classes, calibration, card.temperature)
    metrics["froc"] = evaluate_froc(cohort, slides, scored)
    return ModelEvaluation(card, slides, Predictions.of(scored, calibration), metrics)


def evaluate_guided(
    model: TrainedModel, cohort: Cohort, slides: Sequence[CohortSlide], progress: Progress
) -> dict[str, Any] | None:
    """The metrics of a calibrated model's guided zoom; None if it has none."""
    if model.card.guided is None:
        return None
    guided = model.at_zoom(Zoom.GUIDED)
    card = guided.card
    assert card.calibration
    scored = score_slides(guided, cohort, slides, progress)
    metrics = evaluate_slides(scored, card.classes, card.calibration, card.seed)
    return metrics | evaluate_zoom(guided, cohort, slides)
