"""Models on slides that they have never seen: the figures of `metrics.json`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Zoom
from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.model.model import Bundle
from napari_ufcmil.reports.wording.promises import all_promises
from napari_ufcmil.uncertainty.conformal import Calibration
from napari_ufcmil.uncertainty.probability import softmax

from ..calibration.patients import score_slides
from ..cohort.cohort import Cohort, Member
from .froc import evaluate_froc
from .guided_metrics import evaluate_zoom
from .metrics import evaluate_predictions, evaluate_slides
from .observed import observe_transfer
from .patch_metrics import evaluate_maps
from .predictions import Predictions

_METRICS_VERSION = 2
_BY_FOLD = ("auc", "accuracy", "ece", "brier", "coverage", "needs_review")


@dataclass(frozen=True)
class Tested:
    """One model on one set of slides."""

    card: ModelCard
    members: Sequence[Member]
    predictions: Predictions
    figures: dict[str, Any]

    @property
    def calibration(self) -> Calibration:
        assert self.card.calibration
        return self.card.calibration

    @property
    def promises(self) -> list[str]:
        return all_promises(self.calibration, self.card.classes)

    @property
    def untempered(self) -> np.ndarray:
        log_p = np.log(np.maximum(self.predictions.probabilities, 1e-300))
        return softmax(log_p * self.card.temperature)


def tested(bundle: Bundle, cohort: Cohort, members: Sequence[Member], progress: Progress) -> Tested:
    card, calibration = bundle.card, bundle.card.calibration
    assert calibration
    scored = score_slides(bundle, cohort, members, progress)
    figures = evaluate_slides(scored, card.classes, calibration, card.seed) | {
        "maps": evaluate_maps(scored, card.classes),
        "transfer": observe_transfer(scored, card.classes, calibration, card.temperature),
        "froc": evaluate_froc(cohort, members, scored),
    }
    return Tested(card, members, Predictions.of(scored, calibration), figures)


def guided_figures(
    bundle: Bundle, cohort: Cohort, members: Sequence[Member], progress: Progress
) -> dict[str, Any] | None:
    if bundle.card.guided is None:
        return None
    guided = bundle.at_zoom(Zoom.GUIDED)
    card = guided.card
    assert card.calibration
    scored = score_slides(guided, cohort, members, progress)
    figures = evaluate_slides(scored, card.classes, card.calibration, card.seed)
    return figures | evaluate_zoom(guided, cohort, members)


@dataclass(frozen=True)
class Evaluation:
    """The figures of every fold. `guided` and `external` are of the first fold's model."""

    cohort: Cohort
    folds: Sequence[Tested]
    guided: dict[str, Any] | None
    external: Tested | None = None
    external_left_out: tuple[str, ...] = ()

    @cached_property
    def metrics(self) -> dict[str, Any]:
        first, classes = self.folds[0], self.cohort.classes
        card, calibration = first.card, first.calibration
        left_out = {"left_out": self.external_left_out}
        return {
            "version": _METRICS_VERSION,
            "generated_tissue": card.generated_tissue,
            "classes": classes.names,
            "negative_class": classes.negative_name,
            "seed": card.seed,
            "temperature": card.temperature,
            "alpha": calibration.alpha,
            "rule": calibration.rule,
            "abstains": calibration.abstains,
            "calibration_patients": dict(zip(classes.names, calibration.patients, strict=True)),
            "promises": first.promises,
            "left_out": self.cohort.left_out,
            "test": first.figures,
            "guided": self.guided,
            "cross_validation": self._cross_validation() if len(self.folds) > 1 else None,
            "external": self.external and self.external.figures | left_out,
        }

    def _cross_validation(self) -> dict[str, Any]:
        pooled = Predictions.pooled([fold.predictions for fold in self.folds])
        classes = self.cohort.classes
        return evaluate_predictions(pooled, classes, self.folds[0].card.seed) | {
            "coverage_by_class": pooled.coverage_by_class(classes),
            "folds": [{name: fold.figures[name] for name in _BY_FOLD} for fold in self.folds],
        }


def summary(figures: dict[str, Any], slides: str) -> str:
    auc = "not defined" if figures["auc"] is None else f"{figures['auc']:.3f}"
    maps, froc = figures.get("maps", {}).get("auc"), figures.get("froc")
    found = "" if maps is None else f" Patch AUC within annotated slides {maps:.3f}."
    found += f" FROC {froc['score']:.3f}." if froc else ""
    return (
        f"On {figures['slides']} {slides} of {figures['patients']} patients: AUC {auc}, accuracy "
        f"{figures['accuracy']:.3f}, ECE {figures['ece']:.3f} "
        f"(noise floor {figures['ece_noise_floor']:.3f}), Brier {figures['brier']:.3f}, "
        f"coverage {figures['coverage']:.3f}, {figures['needs_review']:.0%} need review.{found}"
    )
