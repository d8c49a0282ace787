"""How well a model did on labelled slides. None stands for a figure that they cannot give."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.uncertainty.conformal import Calibration

from ..calibration.patients import Scored
from . import weighted
from .observed import observe_patches, observe_slides
from .predictions import Predictions

_DRAWS = 1000
_Z = 1.959964


def evaluate_slides(
    slides: Sequence[Scored], classes: Classes, calibration: Calibration, seed: int
) -> dict[str, Any]:
    return {
        **evaluate_predictions(Predictions.of(slides, calibration), classes, seed),
        **observe_slides(slides, classes, calibration),
        **observe_patches(slides, classes, calibration),
    }


def evaluate_predictions(predictions: Predictions, classes: Classes, seed: int) -> dict[str, Any]:
    """The slide-level figures, with 95% intervals from a bootstrap over whole patients."""
    (draws,) = weighted.patient_draws([predictions.patients], _DRAWS, seed)
    figures = weighted_figures(predictions, classes, np.vstack([_once(predictions), draws]))
    return {
        "slides": len(predictions),
        "patients": len(set(predictions.patients)),
        **{name: _one(values) for name, values in figures.items()},
        "ece_noise_floor": ece_noise_floor(predictions.confidence, np.random.default_rng(seed)),
        **{f"{name}_interval": interval(figures[name][1:]) for name in ("auc", "accuracy", "ece")},
    }


def weighted_figures(
    predictions: Predictions, classes: Classes, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Each figure for each row of weights."""
    p, labels, right = predictions.probabilities, predictions.labels, predictions.right
    true_class = p[np.arange(len(labels)), labels]
    return {
        "auc": weighted.auc(p, labels, weights),
        "accuracy": weighted.mean(right, weights),
        "ece": weighted.calibration_error(predictions.confidence, right, weights),
        "brier": weighted.mean(_squared_errors(p, labels), weights),
        "log_loss": weighted.mean(-np.log(np.maximum(true_class, 1e-15)), weights),
        **{
            f"r_at_{k}": weighted.recall_of_most_confident(p, labels, classes.negative, k, weights)
            for k in (10, 30)
        },
        "coverage": weighted.mean(predictions.covered, weights),
        "needs_review": weighted.mean(predictions.sets.sum(1) != 1, weights),
    }


def class_coverage_interval(predictions: Predictions, label: int) -> list[float] | None:
    """Wilson's 95% interval: a bootstrap would give none where every patient is covered."""
    covered = predictions.covered_by_patient(label)
    if not covered.size:
        return None
    share, pull = covered.mean(), _Z**2 / covered.size
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return [(share + pull / 2 + side * half) / (1 + pull) for side in (-1, 1)]


def interval(draws: np.ndarray) -> list[float] | None:
    usable = draws[np.isfinite(draws)]
    return np.percentile(usable, (2.5, 97.5)).tolist() if usable.size else None


def auc(probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    return _one(weighted.auc(probabilities, labels, _once(labels)))


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    return float(weighted.calibration_error(confidence, right, _once(right))[0])


def ece_noise_floor(confidence: np.ndarray, random: np.random.Generator) -> float:
    """The mean ECE of a perfectly calibrated model that gave these same confidences."""
    outcomes = random.random((_DRAWS, len(confidence))) < confidence
    return float(weighted.calibration_error(confidence, outcomes, np.ones(outcomes.shape)).mean())


def brier_score(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(_squared_errors(probabilities, labels).mean())


def _squared_errors(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each slide's squared error, summed over the classes; halved for two, as is usual."""
    classes = probabilities.shape[1]
    squared = np.square(probabilities - np.eye(classes)[labels]).sum(1)
    return squared / 2 if classes == 2 else squared


def _once(slides: np.ndarray | Predictions) -> np.ndarray:
    return np.ones((1, len(slides)))


def _one(values: np.ndarray) -> float | None:
    return float(values[0]) if math.isfinite(values[0]) else None
