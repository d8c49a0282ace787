"""A reader's diagnosed slides, and how their patients are dealt out to calibrate or to train."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from napari_ufcmil.base.files import text_digest
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.base.text import plain
from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.reviews.strokes import Stroke
from napari_ufcmil.slide.fingerprint import is_among
from napari_ufcmil.uncertainty.ranks import USUAL_ALPHAS, default_alpha, patients_needed

_FEWEST_CALIBRATED, _FEWEST_TRAINED = patients_needed(USUAL_ALPHAS[-1]), 3


class Marked(NamedTuple):
    """A slide with a reader's outlines, if any."""

    path: Path
    mpp: float | None = None
    patient: str = ""
    strokes: tuple[Stroke, ...] = ()
    exhaustive: bool = False


class Diagnosed(NamedTuple):
    """A slide with a reader's verdict. The viewer may not know its `fingerprint` yet."""

    name: str
    slide: Marked
    label: int
    fingerprint: str = ""

    @property
    def patient(self) -> str:
        """The patient's id. A slide without one counts as a patient of its own."""
        return plain(self.slide.patient) or f"slide {self.name}"


class Shares(NamedTuple):
    """How many of one class's patients go to each split, in the order of dealing."""

    test: int
    calibration: int
    validation: int = 0
    train: int = 0

    @classmethod
    def of(cls, patients: int, trains: bool) -> "Shares":
        if not trains:
            return cls(patients // 4, patients - patients // 4)
        sizes = (max(1, patients // 6), max(_FEWEST_CALIBRATED, patients // 3), 1 + patients // 12)
        return cls(*sizes, patients - sum(sizes))

    def suffice(self, alpha: float, trains: bool) -> bool:
        enough = self.test > 0 and self.calibration >= patients_needed(alpha)
        return enough and (self.train >= _FEWEST_TRAINED or not trains)


def needed(alpha: float, trains: bool) -> int:
    """How many patients of each class it takes to promise α, and to test the outcome."""
    return next(n for n in count(1) if Shares.of(n, trains).suffice(alpha, trains))


@dataclass(frozen=True)
class Deal:
    """Slides by split, and how many `patients` of each class were free to be dealt.

    The patients of the `learned` slides are known to the model, and so are good for training only.
    """

    splits: dict[str, list[Diagnosed]]
    patients: tuple[int, ...]
    learned: list[Diagnosed]
    trains: bool

    @property
    def alpha(self) -> float | None:
        """The error rate that can be promised; None if there are too few patients for any."""
        shares = Shares.of(min(self.patients), self.trains)
        alpha = default_alpha(shares.calibration)
        return alpha if shares.suffice(alpha, self.trains) else None


def deal(
    slides: Sequence[Diagnosed],
    classes: Classes,
    card: ModelCard | None,
    taught: Sequence[Marked],
    trains: bool,
) -> Deal:
    """Deal whole patients, in an order that no score has a say in.

    Those who set the model's present thresholds come last, so that it is tested on others.
    """
    cases = defaultdict(list)
    for slide in slides:
        cases[slide.patient].append(slide)
    paths, patients = {each.path for each in taught}, {plain(each.patient) for each in taught}
    calibrated_on = set(card.calibrated_on if card else ())

    def is_learned(each: Diagnosed) -> bool:
        by_model = card and card.learned_from(each.fingerprint, each.slide.patient)
        return bool(by_model) or each.slide.path in paths or each.patient in patients

    def turn(case: list[Diagnosed]) -> tuple[bool, str]:
        calibrated = any(is_among(each.fingerprint, calibrated_on) for each in case)
        return calibrated, text_digest(case[0].patient)

    learned: list[Diagnosed] = []
    by_class: list[list[list[Diagnosed]]] = [[] for _ in classes.names]
    for case in sorted(cases.values(), key=turn):
        if any(map(is_learned, case)):
            learned += case
        else:
            label = max((each.label for each in case), key=lambda n: (n != classes.negative, n))
            by_class[label].append(case)
    splits: dict[str, list[Diagnosed]] = {name: [] for name in Shares._fields}
    for group in by_class:
        shares = Shares.of(len(group), trains)._asdict()
        names = (name for name, share in shares.items() for _ in range(share))
        for name, case in zip(names, group, strict=False):
            splits[name] += case
    splits["train"] += learned * trains
    return Deal(splits, tuple(map(len, by_class)), learned, trains)
