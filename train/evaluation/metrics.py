"""Slide-level metrics. None stands for a metric that the slides cannot give."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import binomtest

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.uncertainty.conformal import Calibration

from ..calibration.conformal import ScoredSlide
from . import bootstrap
from .observed import observe_patches, observe_slides
from .predictions import Predictions

_DRAWS = 1000


def evaluate_slides(
    slides: Sequence[ScoredSlide], classes: Classes, calibration: Calibration, seed: int
) -> dict[str, Any]:
    """The slide-level metrics, and the observed value of each guaranteed quantity."""
    return {
        **evaluate_predictions(Predictions.of(slides, calibration), classes, seed),
        **observe_slides(slides, classes, calibration),
        **observe_patches(slides, classes, calibration),
    }


def evaluate_predictions(predictions: Predictions, classes: Classes, seed: int) -> dict[str, Any]:
    """The slide-level metrics, with 95% intervals from a bootstrap over whole patients."""
    (draws,) = bootstrap.patient_draws([predictions.patients], _DRAWS, seed)
    metrics = weighted_metrics(predictions, classes, np.vstack([_unit_weights(predictions), draws]))
    return {
        "slides": len(predictions),
        "patients": len(set(predictions.patients)),
        **{name: _first_or_none(values) for name, values in metrics.items()},
        "ece_noise_floor": ece_noise_floor(predictions.confidence, np.random.default_rng(seed)),
        **{f"{name}_interval": interval(metrics[name][1:]) for name in ("auc", "accuracy", "ece")},
    }


def weighted_metrics(
    predictions: Predictions, classes: Classes, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Each metric, `[draws]`, under each row of the `[draws, slides]` weights."""
    p, labels, right = predictions.probabilities, predictions.labels, predictions.right
    true_class = p[np.arange(len(labels)), labels]
    return {
        "auc": bootstrap.auc(p, labels, weights),
        "accuracy": bootstrap.mean(right, weights),
        "ece": bootstrap.calibration_error(predictions.confidence, right, weights),
        "brier": bootstrap.mean(_squared_errors(p, labels), weights),
        "log_loss": bootstrap.mean(-np.log(np.maximum(true_class, 1e-15)), weights),
        **{
            f"r_at_{k}": bootstrap.recall_of_most_confident(p, labels, classes.negative, k, weights)
            for k in (10, 30)
        },
        "coverage": bootstrap.mean(predictions.covered, weights),
        "needs_review": bootstrap.mean(predictions.sets.sum(1) != 1, weights),
    }


def class_coverage_interval(predictions: Predictions, label: int) -> list[float] | None:
    """Wilson's 95% interval: a bootstrap would give none where every patient is covered.

    If some patients' slides are only partly covered, the count is rounded outwards.
    """
    covered = predictions.covered_by_patient(label)
    if not covered.size:
        return None
    count = round(covered.sum(), 9)
    fewer, more = (
        binomtest(whole, covered.size).proportion_ci(method="wilson")
        for whole in (math.floor(count), math.ceil(count))
    )
    return [float(fewer.low), float(more.high)]


def interval(draws: np.ndarray) -> list[float] | None:
    """The 95% percentile interval of bootstrap draws."""
    usable = draws[np.isfinite(draws)]
    return np.percentile(usable, (2.5, 97.5)).tolist() if usable.size else None


def auc(probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """The mean one-against-the-rest AUC of `[slides, C]` probabilities."""
    return _first_or_none(bootstrap.auc(probabilities, labels, _unit_weights(labels)))


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error (ECE) over ten equal bins."""
    return float(bootstrap.calibration_error(confidence, right, _unit_weights(right))[0])


def ece_noise_floor(confidence: np.ndarray, random: np.random.Generator) -> float:
    """The mean ECE of a perfectly calibrated model that gave these same confidences."""
    outcomes = random.random((_DRAWS, len(confidence))) < confidence
    return float(bootstrap.calibration_error(confidence, outcomes, np.ones(outcomes.shape)).mean())


def _squared_errors(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each slide's squared error, summed over the classes; halved for two, as is usual."""
    classes = probabilities.shape[1]
    squared = np.square(probabilities - np.eye(classes)[labels]).sum(1)
    return squared / 2 if classes == 2 else squared


def _unit_weights(slides: np.ndarray | Predictions) -> np.ndarray:
    return np.ones((1, len(slides)))


def _first_or_none(values: np.ndarray) -> float | None:
    return float(values[0]) if math.isfinite(values[0]) else None
