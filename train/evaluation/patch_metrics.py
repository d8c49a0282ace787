"""Patch-level metrics: how well the maps find annotated lesion, and their calibration."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from napari_ufcmil.base.settings import IN_DOUBT, Classes
from napari_ufcmil.uncertainty.probability import entropy, softmax

from ..calibration.conformal import ScoredSlide
from .bootstrap import BINS, bin_of


def lesion_patches(slide: ScoredSlide) -> np.ndarray:
    """Which finest patches are over a quarter lesion."""
    return slide.truth.finest.is_lesion if slide.truth else _everywhere(slide, False)


def clean_patches(slide: ScoredSlide, classes: Classes) -> np.ndarray:
    """Which finest patches are known to hold no lesion."""
    if slide.truth:
        return slide.truth.finest.is_clean
    return _everywhere(slide, slide.label == classes.negative)


def evaluate_maps(slides: Sequence[ScoredSlide], classes: Classes) -> dict[str, Any]:
    """The metrics of the maps. Entropy by level is over all the slides.

    The rest is within annotated positive slides only, lesion patches against clean ones: with
    negative slides in, painting a whole slide with its label would score well.
    """
    by_level = zip(*(slide.patch_logits for slide in slides), strict=True)
    entropies = [entropy(softmax(np.concatenate(level))) for level in by_level]
    metrics: dict[str, Any] = {
        "entropy_by_level": [float(level.mean()) for level in entropies],
        "in_doubt_by_level": [float((level > IN_DOUBT).mean()) for level in entropies],
    }
    labels, scores, patch_entropies = [], [], []
    for slide in slides:
        if slide.truth and slide.lesion is not None:
            judged = lesion_patches(slide) | clean_patches(slide, classes)
            labels += lesion_patches(slide)[judged].tolist()
            scores += slide.lesion[judged].tolist()
            patch_entropies += entropy(softmax(slide.patch_logits[-1][judged])).tolist()
    truth, lesion, uncertainty = np.array(labels, bool), np.array(scores), np.array(patch_entropies)
    wrong = (lesion > 0.5) != truth
    return metrics | {
        "auc": binary_auc(truth, lesion),
        "accuracy": _mean(~wrong),
        "entropy_when_right": _mean(uncertainty[~wrong]),
        "entropy_when_wrong": _mean(uncertainty[wrong]),
        "entropy_auc_for_errors": binary_auc(wrong, uncertainty),
        "between_5_and_95": _mean((lesion > 0.05) & (lesion < 0.95)),
        "lesion_over_half": _mean(lesion[truth] > 0.5),
        **_calibration(slides, classes),
    }


def _calibration(slides: Sequence[ScoredSlide], classes: Classes) -> dict[str, Any]:
    """The calibration of the patches, those of negative slides too.

    `reliability` has a row for each of ECE's bins: its patches, their summed probability, and how
    many of them are lesion.
    """
    sums, on_negative = np.zeros((BINS, 3)), [np.zeros(0)]
    annotated = sum(slide.truth is not None for slide in slides)
    positive = sum(slide.label != classes.negative for slide in slides)
    for slide in slides:
        if slide.lesion is None:
            continue
        if slide.label == classes.negative:
            on_negative.append(slide.lesion)
        judged = lesion_patches(slide) | clean_patches(slide, classes)
        columns = (None, slide.lesion[judged], lesion_patches(slide)[judged])
        own = np.stack([np.bincount(bin_of(slide.lesion[judged]), c, BINS) for c in columns], 1)
        # The annotated slides stand for all positive ones, or lesion would seem rarer than it is.
        sums += own * (positive / annotated if slide.truth else 1)
    error = np.abs(sums[:, 1] - sums[:, 2]).sum()
    return {
        "negative_over_half": _mean(np.concatenate(on_negative) > 0.5),
        "ece": float(error / sums[:, 0].sum()) if annotated and sums.any() else None,
        "reliability": sums.tolist() if annotated and sums.any() else None,
    }


def _everywhere(slide: ScoredSlide, value: bool) -> np.ndarray:
    return np.full(0 if slide.lesion is None else len(slide.lesion), value)


def binary_auc(truth: np.ndarray, scores: np.ndarray) -> float | None:
    """The AUC of `[N]` scores; None unless the booleans in `truth` are of both kinds."""
    return float(roc_auc_score(truth, scores)) if 0 < truth.sum() < len(truth) else None


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if values.size else None
