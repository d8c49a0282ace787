"""Conformal calibration, with the patient as the unit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_ufcmil.bundle import Bundle
from napari_ufcmil.progress import Progress, silent
from napari_ufcmil.settings import Classes
from napari_ufcmil.uncertainty.conformal import Calibration, default_alpha
from napari_ufcmil.uncertainty.probability import lesion_probability, softmax

from .cohort import Cohort, Member


@dataclass(frozen=True, eq=False)
class Scored:
    """`highest_lesion` is the top lesion probability of a finest patch, given a negative class."""

    patient_id: str
    label: int
    probabilities: np.ndarray
    highest_lesion: float | None


def score_slides(
    bundle: Bundle, cohort: Cohort, members: Sequence[Member], progress: Progress = silent
) -> list[Scored]:
    negative = bundle.card.classes.negative
    scored = []
    for index, member in enumerate(members):
        progress("Scoring slides", index, len(members))
        level_logits, patch_logits = bundle.score(cohort.bag(member))
        highest = None
        if negative is not None:
            highest = float(lesion_probability(softmax(patch_logits[-1]), negative).max())
        probabilities = bundle.card.slide_probabilities(level_logits)
        scored.append(Scored(member.patient_id, member.label, probabilities, highest))
    return scored


def calibrate_on(
    slides: Sequence[Scored], classes: Classes, alpha: float | None, seed: int
) -> Calibration:
    """Draw one slide per patient and class: only patients are exchangeable."""
    by_case = defaultdict(list)
    for slide in slides:
        by_case[slide.patient_id, slide.label].append(slide)
    random = np.random.default_rng(seed)
    drawn = [case[random.integers(len(case))] for _, case in sorted(by_case.items())]
    class_scores = tuple(
        tuple(sorted(float(1 - s.probabilities[label]) for s in drawn if s.label == label))
        for label in range(len(classes.names))
    )
    maxima = [s.highest_lesion for s in drawn if s.label == classes.negative]
    return Calibration(
        alpha or default_alpha(min(map(len, class_scores))),
        class_scores,
        tuple(sorted(value for value in maxima if value is not None)),
    )
