"""Splitting the patients that a reader has diagnosed in the viewer. It imports no torch.

Unlike a label table's, these splits have no seed or shares to choose, and must keep the patients
that the present model has learned from out of calibration and testing.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

from napari_ufcmil.base.files import text_digest
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.base.text import normalise_name
from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.reviews.marks.strokes import Stroke
from napari_ufcmil.slide.fingerprint import fingerprint_in
from napari_ufcmil.uncertainty.quantiles import USUAL_ALPHAS, default_alpha, patients_needed

_MIN_CALIBRATION_PATIENTS = patients_needed(USUAL_ALPHAS[-1])
_MIN_TRAINING_PATIENTS = 3


class OutlinedSlide(NamedTuple):
    """A slide with a reader's outlines, if any. If `exhaustive`, all of its lesion is outlined."""

    path: Path
    mpp: float | None = None
    patient: str = ""
    strokes: tuple[Stroke, ...] = ()
    exhaustive: bool = False
    stain: str = ""  # empty for H&E


class DiagnosedSlide(NamedTuple):
    """A slide with the class that a reader gave it. Its `fingerprint` is empty until known."""

    name: str
    slide: OutlinedSlide
    label: int
    fingerprint: str = ""

    @property
    def patient(self) -> str:
        """The patient's id. A slide without one counts as a patient of its own."""
        return normalise_name(self.slide.patient) or f"slide {self.name}"


class _SplitSizes(NamedTuple):
    """The number of one class's patients in each split, in the order in which they are filled."""

    test: int
    calibration: int
    validation: int = 0
    train: int = 0

    @classmethod
    def of(cls, patients: int, trains: bool) -> Self:
        if not trains:
            return cls(patients // 4, patients - patients // 4)
        test, validation = max(1, patients // 6), 1 + patients // 12
        calibration = max(_MIN_CALIBRATION_PATIENTS, patients // 3)
        return cls(test, calibration, validation, patients - test - calibration - validation)

    def suffice(self, alpha: float, trains: bool) -> bool:
        enough = self.test > 0 and self.calibration >= patients_needed(alpha)
        return enough and (self.train >= _MIN_TRAINING_PATIENTS or not trains)


def diagnoses_needed(alpha: float, trains: bool) -> int:
    """The patients of each class that it takes to calibrate at α, to test, and perhaps to train."""
    return next(n for n in count(1) if _SplitSizes.of(n, trains).suffice(alpha, trains))


@dataclass(frozen=True)
class DiagnosedSplits:
    """Diagnosed slides by split.

    `patients` counts, for each class, those who are new to the model. The `learned` slides are of
    patients that it has learned from, and so can serve only for training.
    """

    splits: dict[str, list[DiagnosedSlide]]
    patients: tuple[int, ...]
    learned: list[DiagnosedSlide]
    trains: bool

    @property
    def alpha(self) -> float | None:
        """The error rate that these splits support; None if there are too few patients for any."""
        sizes = _SplitSizes.of(min(self.patients), self.trains)
        alpha = default_alpha(sizes.calibration)
        return alpha if sizes.suffice(alpha, self.trains) else None


def split_diagnosed(
    slides: Sequence[DiagnosedSlide],
    classes: Classes,
    card: ModelCard | None,
    taught: Sequence[OutlinedSlide],
    trains: bool,
) -> DiagnosedSplits:
    """Split by patient and class, in an order that does not depend on any score.

    `card` is the present model's, and `taught` are the slides whose outlines correct it. Unless
    a new model `trains`, there are only calibration and test splits. The patients who set the
    present thresholds come last, so that the present model is tested on others.
    """
    cases = defaultdict(list)
    for slide in slides:
        cases[slide.patient].append(slide)
    paths = {each.path for each in taught}
    patients = {normalise_name(each.patient) for each in taught}
    calibrated_on = set(card.calibrated_on if card else ())

    def is_learned(each: DiagnosedSlide) -> bool:
        by_model = card and card.learned_from(each.fingerprint, each.slide.patient)
        return bool(by_model) or each.slide.path in paths or each.patient in patients

    def order(case: list[DiagnosedSlide]) -> tuple[bool, str]:
        calibrated = any(fingerprint_in(each.fingerprint, calibrated_on) for each in case)
        return calibrated, text_digest(case[0].patient)

    learned: list[DiagnosedSlide] = []
    by_class: list[list[list[DiagnosedSlide]]] = [[] for _ in classes.names]
    for case in sorted(cases.values(), key=order):
        if any(map(is_learned, case)):
            learned += case
        else:
            label = max((each.label for each in case), key=lambda n: (n != classes.negative, n))
            by_class[label].append(case)
    splits: dict[str, list[DiagnosedSlide]] = {name: [] for name in _SplitSizes._fields}
    for group in by_class:
        sizes = _SplitSizes.of(len(group), trains)._asdict()
        names = (name for name, size in sizes.items() for _ in range(size))
        for name, case in zip(names, group, strict=False):
            splits[name] += case
    if trains:
        splits["train"] += learned
    return DiagnosedSplits(splits, tuple(map(len, by_class)), learned, trains)
