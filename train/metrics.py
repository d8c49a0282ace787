"""How well a model did on labelled slides. None stands for a figure that they cannot give."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from napari_ufcmil.settings import Classes
from napari_ufcmil.uncertainty.conformal import Calibration

from .calibration import Scored
from .observed import observe_patches, observe_slides

_BINS = 10
_DRAWS = 1000


def evaluate_slides(
    slides: Sequence[Scored], classes: Classes, calibration: Calibration, seed: int
) -> dict[str, Any]:
    probabilities = np.array([slide.probabilities for slide in slides])
    labels = np.array([slide.label for slide in slides])
    patients = np.unique([slide.patient_id for slide in slides], return_inverse=True)[1]
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    sets = calibration.prediction_sets(probabilities)
    true_class = (np.arange(len(labels)), labels)
    covered = sets[true_class]
    random = np.random.default_rng(seed)
    return {
        "slides": len(slides),
        "patients": int(patients.max() + 1),
        "auc": auc(probabilities, labels),
        "accuracy": float(right.mean()),
        "ece": calibration_error(confidence, right),
        "ece_noise_floor": ece_noise_floor(confidence, random),
        "ece_interval": _ece_interval(confidence, right, patients, random),
        "brier": brier_score(probabilities, labels),
        "log_loss": float(-np.log(np.maximum(probabilities[true_class], 1e-15)).mean()),
        "r_at_10": recall_of_most_confident(probabilities, labels, classes.negative, 10),
        "r_at_30": recall_of_most_confident(probabilities, labels, classes.negative, 30),
        "coverage": float(covered.mean()),
        "needs_review": float((sets.sum(1) != 1).mean()),
        **observe_slides(slides, classes, calibration),
        **observe_patches(slides, classes, calibration),
    }


def auc(probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """The mean one-against-the-rest AUC, which for two classes is the usual one."""
    classes = range(probabilities.shape[1])
    if set(labels) != set(classes):
        return None
    scored = classes[1:] if len(classes) == 2 else classes
    return float(np.mean([roc_auc_score(labels == c, probabilities[:, c]) for c in scored]))


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """ECE (Eq. 11) over ten equal bins of confidence, each closed at its top."""
    bins = np.searchsorted(np.arange(1, _BINS) / _BINS, confidence)
    return float(np.abs(np.bincount(bins, right - confidence)).sum() / len(confidence))


def ece_noise_floor(confidence: np.ndarray, random: np.random.Generator) -> float:
    """The mean ECE of a perfectly calibrated model that gave these same confidences."""
    outcomes = random.random((_DRAWS, len(confidence))) < confidence
    return float(np.mean([calibration_error(confidence, right) for right in outcomes]))


def brier_score(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Summed over the classes; halved for two, as is usual."""
    classes = probabilities.shape[1]
    squared = np.square(probabilities - np.eye(classes)[labels]).sum(1).mean()
    return float(squared / 2 if classes == 2 else squared)


def recall_of_most_confident(
    probabilities: np.ndarray, labels: np.ndarray, negative: int | None, percent: int
) -> float | None:
    """R@k%: among the most confident predictions, the mean recall of the lesion classes there."""
    count = math.ceil(len(labels) * percent / 100)
    top = np.argsort(-probabilities.max(1), kind="stable")[:count]
    truth, predicted = labels[top], probabilities[top].argmax(1)
    recalls = [(predicted[truth == c] == c).mean() for c in set(truth) - {negative}]
    return float(np.mean(recalls)) if recalls else None


def _ece_interval(
    confidence: np.ndarray, right: np.ndarray, patients: np.ndarray, random: np.random.Generator
) -> list[float]:
    """A 95% bootstrap interval that resamples whole patients."""
    groups = [np.flatnonzero(patients == patient) for patient in np.unique(patients)]
    errors = []
    for draw in random.integers(len(groups), size=(_DRAWS, len(groups))):
        sample = np.concatenate([groups[index] for index in draw])
        errors.append(calibration_error(confidence[sample], right[sample]))
    return np.percentile(errors, (2.5, 97.5)).tolist()
