"""The observed value of each guaranteed quantity, and how informative each rule is.

As in the guarantees, every metric is averaged within a patient first. None means no such slides.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.uncertainty.conformal import Calibration, PatchRule
from napari_ufcmil.uncertainty.mahalanobis import is_unfamiliar
from napari_ufcmil.uncertainty.probability import softmax

from ..calibration.conformal import ScoredSlide, by_patient
from .patch_metrics import clean_patches, lesion_patches
from .predictions import Predictions

Measure = Callable[[ScoredSlide], Any]


def observe_slides(
    slides: Sequence[ScoredSlide], classes: Classes, calibration: Calibration
) -> dict[str, Any]:
    """Coverage, the false-negative rate, and the share of slides that are called unfamiliar."""
    predictions, negative = Predictions.of(slides, calibration), classes.negative
    sets = dict(zip(slides, predictions.sets, strict=True))
    return {
        "coverage_by_patient": _mean(slides, lambda s: sets[s][s.label]),
        "coverage_by_class": predictions.coverage_by_class(classes),
        "false_negative_rate": _mean(
            _positive(slides, classes), lambda s: _without_lesion(sets[s], negative)
        ),
        "unfamiliar": _mean(
            (slide for slide in slides if slide.distance is not None),
            lambda s: is_unfamiliar(s.distance or 0, calibration.distances),
        ),
    }


def observe_patches(
    slides: Sequence[ScoredSlide], classes: Classes, calibration: Calibration
) -> dict[str, float | None]:
    """The error rates of the rules for the maps, and how much each marks."""
    negative = [slide for slide in slides if slide.label == classes.negative]
    positive = _positive(slides, classes)

    def marks(rule: PatchRule, slide: ScoredSlide) -> np.ndarray:
        lesion = np.array([slide.highest_lesion]) if slide.lesion is None else slide.lesion
        return calibration.marks(rule, lesion, slide.unfamiliar)

    def left_outside(slide: ScoredSlide) -> float | None:
        if slide.truth is None:
            return None
        return 1 - slide.truth.lesion_weights[marks(PatchRule.CANNOT_RULE_OUT, slide)].sum()

    def foci_left_outside(slide: ScoredSlide) -> float | None:
        if slide.truth is None:
            return None
        kept = marks(PatchRule.CANNOT_RULE_OUT, slide)
        return float(np.mean([not kept[focus].any() for focus in slide.truth.foci]))

    def clean_ruled_out(slide: ScoredSlide) -> float | None:
        clean = clean_patches(slide, classes)
        return (~marks(PatchRule.CANNOT_RULE_OUT, slide)[clean]).mean() if clean.any() else None

    return {
        "negative_slides_flagged": _mean(negative, lambda s: marks(PatchRule.FLAGGED, s).any()),
        "negative_area_flagged": _mean(negative, lambda s: marks(PatchRule.FLAGGED_AREA, s).mean()),
        "positive_slides_flagged": _mean(positive, lambda s: marks(PatchRule.FLAGGED, s).any()),
        "positive_slides_without_highlight": _mean(
            positive, lambda s: not marks(PatchRule.LOOK_HERE, s).any()
        ),
        "lesion_left_outside": _mean(positive, left_outside),
        "foci_left_outside": _mean(positive, foci_left_outside),
        "clean_ruled_out": _mean(slides, clean_ruled_out),
    }


def observe_transfer(
    slides: Sequence[ScoredSlide], classes: Classes, calibration: Calibration, temperature: float
) -> dict[str, float | None] | None:
    """Threshold transfer: the slide rule applied to patches, where the patches' classes are known.

    Each gap is the slides' metric minus the patches'.
    """
    negative = classes.negative
    if not any(slide.truth for slide in slides):
        return None
    known = [slide for slide in slides if slide.truth or slide.label == negative]

    def patch_sets(slide: ScoredSlide, patches: np.ndarray) -> np.ndarray:
        return calibration.prediction_sets(softmax(slide.patch_logits[-1][patches] / temperature))

    def coverage(slide: ScoredSlide) -> tuple[bool, float] | None:
        on_lesion = patch_sets(slide, lesion_patches(slide))[:, slide.label]
        on_clean = patch_sets(slide, clean_patches(slide, classes))[:, negative]
        covered = np.concatenate([on_lesion, on_clean])
        own = calibration.prediction_sets(slide.probabilities)[slide.label]
        return (own, covered.mean()) if covered.size else None

    def false_negative_rate(slide: ScoredSlide) -> tuple[np.ndarray, float] | None:
        missed = _without_lesion(patch_sets(slide, lesion_patches(slide)), negative)
        own = _without_lesion(calibration.prediction_sets(slide.probabilities), negative)
        return (own, missed.mean()) if missed.size else None

    metrics: dict[str, float | None] = {}
    for measure in (coverage, false_negative_rate):
        values = [None] * 3
        if pairs := _patient_means(known, measure):
            of_slides, of_patches = np.mean(pairs, 0).tolist()
            values = [of_slides, of_patches, of_slides - of_patches]
        name = measure.__name__
        metrics |= dict(zip((f"slide_{name}", f"patch_{name}", f"{name}_gap"), values, strict=True))
    return metrics


def _positive(slides: Sequence[ScoredSlide], classes: Classes) -> list[ScoredSlide]:
    return [] if classes.negative is None else [s for s in slides if s.label != classes.negative]


def _without_lesion(sets: np.ndarray, negative: int | None) -> np.ndarray:
    return np.logical_not(sets[..., np.arange(sets.shape[-1]) != negative].any(-1))


def _patient_means(slides: Iterable[ScoredSlide], measure: Measure) -> list[np.ndarray]:
    measured = (
        [v for v in map(measure, patient) if v is not None] for patient in by_patient(slides)
    )
    return [np.mean(values, 0) for values in measured if values]


def _mean(slides: Iterable[ScoredSlide], measure: Measure) -> float | None:
    means = _patient_means(slides, measure)
    return float(np.mean(means)) if means else None
