"""What a model says of a case: all of one patient's slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..trained.card import ModelCard
from ..uncertainty.cases import called_positive, case_probabilities, joined_set, with_unseen
from ..uncertainty.promises import NOT_CALIBRATED, case_promise, joined_promise
from . import ruling
from .result import ModelRecord, SlideScores
from .summary import NEEDS_REVIEW, NO_VERDICT, Outcome, verdict_headline


@dataclass(frozen=True, eq=False)
class CaseAnswer:
    """A case's prediction set. `sets` has each slide's, or None for a slide without a result.

    It is `whole` if it rests on the calibration of whole cases.
    """

    model: ModelRecord
    card: ModelCard
    members: np.ndarray
    probabilities: np.ndarray
    sets: tuple[np.ndarray | None, ...]
    positives: tuple[int, ...]  # the places of the slides that are called positive
    whole: bool

    @cached_property
    def verdict(self) -> int | None:
        return int(self.members.argmax()) if self.members.sum() == 1 else None

    @property
    def verdict_name(self) -> str:
        if self.verdict is None:
            return NEEDS_REVIEW if self.card.calibration else NO_VERDICT
        return self.card.classes.names[self.verdict]

    def slide_verdict(self, place: int) -> str:
        """The verdict on one of its slides; nothing if that has none."""
        members = self.sets[place]
        if members is None or self.card.calibration is None:
            return ""
        return self.card.classes.names[members.argmax()] if members.sum() == 1 else NEEDS_REVIEW

    @cached_property
    def headline(self) -> tuple[str, Outcome]:
        if self.card.calibration is None:
            return NO_VERDICT.capitalize(), Outcome.NOT_CALIBRATED
        return verdict_headline(self.card.classes, self.verdict)

    @property
    def possible(self) -> list[str]:
        """The names in the prediction set."""
        return [self.card.classes.names[n] for n in np.flatnonzero(self.members)]

    @cached_property
    def lacking(self) -> int:
        return sum(each is None for each in self.sets)

    @cached_property
    def doubtful(self) -> int:
        return sum(bool(each is not None and each.sum() != 1) for each in self.sets)

    @property
    def counts(self) -> str:
        """How its slides stand, in words."""
        slides, calibrated = len(self.sets), self.card.calibration is not None
        parts = {
            f"{len(self.positives)} of {slides} positive": (
                calibrated and self.card.classes.negative is not None
            ),
            f"{self.doubtful} to review": calibrated and self.doubtful,
            f"{self.lacking} without a result": self.lacking,
        }
        return ", ".join(part for part, holds in parts.items() if holds)

    @property
    def promise(self) -> str:
        calibration, classes, slides = self.card.calibration, self.card.classes, len(self.sets)
        if calibration is None:
            return NOT_CALIBRATED
        if calibration.for_case_of(slides) and not self.whole:
            return f"Judged by single slides. {joined_promise(calibration, classes, slides)}"
        return case_promise(calibration, classes, slides)


def judge_case(
    slides: Sequence[SlideScores | None], model_sha256: str | None = None, is_patient: bool = True
) -> CaseAnswer | None:
    """Judge a case by that model's results, or else by the first one's. None if it has no result.

    A slide that failed, is waiting or has another model's result keeps it from being negative.
    A slide with no known patient is judged as a slide.
    """
    models = [each.model.sha256 for each in slides if each]
    if not models:
        return None
    wanted = model_sha256 if model_sha256 in models else models[0]
    places = [n for n, each in enumerate(slides) if each and each.model.sha256 == wanted]
    own = [each for each in slides if each and each.model.sha256 == wanted]
    weakest = max(own, key=lambda each: each.calibration.alpha if each.calibration else 0)
    calibration, negative = weakest.calibration, weakest.card.classes.negative
    sets = np.array([ruling.prediction_set(each) for each in own])
    probabilities = case_probabilities(np.array([each.probabilities for each in own]), negative)
    positive = called_positive(sets, negative) & (negative is not None)

    alike = is_patient and len({_settings(each) for each in own}) == 1
    whole = calibration.for_case_of(len(slides)) if calibration and alike else None
    members = joined_set(sets, negative)
    if whole:
        # A wider set keeps the promise. It keeps a case from contradicting its slides, too.
        kept = members if len(slides) == 1 else sets[positive].any(0)
        members = whole.prediction_sets(probabilities) | kept
    if len(own) < len(slides) or any(map(ruling.is_hidden, own)):
        members = with_unseen(members, negative)
    by_place = dict(zip(places, sets, strict=True))
    return CaseAnswer(
        weakest.model,
        weakest.card,
        members,
        probabilities,
        tuple(map(by_place.get, range(len(slides)))),
        tuple(places[n] for n in np.flatnonzero(positive)),
        whole is not None,
    )


def _settings(scores: SlideScores) -> tuple[object, ...]:
    own = scores.calibration
    return scores.card.zoom, own and (own.alpha, own.rule)
