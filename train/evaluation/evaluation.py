"""The outcome of evaluating one model, and that of a whole run, which is `metrics.json`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.reports.wording.guarantees import all_promises
from napari_ufcmil.uncertainty.conformal import Calibration

from ..cohort.cohort import Cohort, CohortSlide
from .metrics import evaluate_predictions
from .predictions import Predictions

_METRICS_VERSION = 2
_METRICS_BY_FOLD = ("auc", "accuracy", "ece", "brier", "coverage", "needs_review")
_SLIDES_OF = {"test": "test", "cross_validation": "cross-validated", "external": "external"}


@dataclass(frozen=True)
class ModelEvaluation:
    """One model's predictions and metrics on one set of slides."""

    card: ModelCard
    slides: Sequence[CohortSlide]
    predictions: Predictions
    metrics: dict[str, Any]

    @property
    def calibration(self) -> Calibration:
        assert self.card.calibration
        return self.card.calibration

    @property
    def promises(self) -> list[str]:
        return all_promises(self.calibration, self.card.classes)


@dataclass(frozen=True)
class RunEvaluation:
    """The evaluation of every fold. `guided` and `external` are of the first fold's model."""

    cohort: Cohort
    folds: Sequence[ModelEvaluation]
    guided: dict[str, Any] | None
    external: ModelEvaluation | None = None
    external_left_out: tuple[str, ...] = ()

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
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
            "test": first.metrics,
            "guided": self.guided,
            "cross_validation": self._cross_validation() if len(self.folds) > 1 else None,
            "external": self.external and self.external.metrics | left_out,
        }

    def summary(self) -> Iterator[str]:
        """A line of the main metrics for each set of test slides."""
        for key, kind in _SLIDES_OF.items():
            if self.metrics[key]:
                yield _summary_line(self.metrics[key], kind)

    def _cross_validation(self) -> dict[str, Any]:
        pooled = Predictions.pooled([fold.predictions for fold in self.folds])
        classes = self.cohort.classes
        return evaluate_predictions(pooled, classes, self.folds[0].card.seed) | {
            "coverage_by_class": pooled.coverage_by_class(classes),
            "folds": [{key: fold.metrics[key] for key in _METRICS_BY_FOLD} for fold in self.folds],
        }


def _summary_line(metrics: dict[str, Any], kind: str) -> str:
    auc = "not defined" if metrics["auc"] is None else f"{metrics['auc']:.3f}"
    patch_auc, froc = metrics.get("maps", {}).get("auc"), metrics.get("froc")
    maps = "" if patch_auc is None else f" Patch AUC within annotated slides {patch_auc:.3f}."
    maps += f" FROC {froc['score']:.3f}." if froc else ""
    return (
        f"On {metrics['slides']} {kind} slides of {metrics['patients']} patients: AUC {auc}, "
        f"accuracy {metrics['accuracy']:.3f}, ECE {metrics['ece']:.3f} "
        f"(noise floor {metrics['ece_noise_floor']:.3f}), Brier {metrics['brier']:.3f}, "
        f"coverage {metrics['coverage']:.3f}, {metrics['needs_review']:.0%} need review.{maps}"
    )
