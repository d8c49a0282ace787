"""What a model says of a case: all of one patient's slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..base.errors import number_of
from ..model.card import ModelCard
from ..reports.wording.promises import NOT_CALIBRATED, case_promise, joined_promise
from ..uncertainty.cases import (
    called_positive,
    case_probabilities,
    excludes_negative,
    joined_set,
    never_negative,
)
from . import ruling
from .reasons import Reason, describe_reasons
from .result import ModelRecord, SlideScores
from .summary import NEEDS_REVIEW, NO_VERDICT, Outcome, places_headline, verdict_headline

_TOO_WEAK = "It needs review because no slide is positive surely enough for a case of {} slides."


@dataclass(frozen=True, eq=False)
class CaseAnswer:
    """A case's prediction set. `sets` has each slide's, or None for a slide without a result.

    It is `whole` if it rests on the calibration of whole cases. `slide_places` has each slide's
    number of places to check, or None where they are not counted. `why_review` is a sentence, if
    more than its score keeps the case from a verdict.
    """

    model: ModelRecord
    card: ModelCard
    members: np.ndarray
    probabilities: np.ndarray
    sets: tuple[np.ndarray | None, ...]
    positives: tuple[int, ...]  # the indices of the slides that are called positive
    whole: bool
    slide_places: tuple[int | None, ...]
    why_review: str = ""

    @cached_property
    def places(self) -> int | None:
        """The places to check on all its slides; None if the model counts none."""
        counts = [each for each in self.slide_places if each is not None]
        return sum(counts) if counts else None

    @cached_property
    def verdict(self) -> int | None:
        return int(self.members.argmax()) if self.members.sum() == 1 else None

    @property
    def verdict_name(self) -> str:
        if self.verdict is None:
            return NEEDS_REVIEW if self.card.calibration else NO_VERDICT
        return self.card.classes.names[self.verdict]

    def slide_verdict(self, index: int) -> str:
        """The verdict on one of its slides; nothing if that has none."""
        members = self.sets[index]
        if members is None or self.card.calibration is None:
            return ""
        return self.card.classes.names[members.argmax()] if members.sum() == 1 else NEEDS_REVIEW

    @cached_property
    def headline(self) -> tuple[str, Outcome]:
        if self.card.calibration:
            return verdict_headline(self.card.classes, self.verdict)
        if self.places == 0 and self.lacking:  # the slide that is lacking may have some
            return "Not all analysed", Outcome.NOT_CALIBRATED
        return places_headline(self.places)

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
    indices = [n for n, each in enumerate(slides) if each and each.model.sha256 == wanted]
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
    why_review = ""
    if calibration and negative is not None and not whole and not members[negative]:
        alarms = (_is_alarm(each, negative, len(slides)) for each in own)
        if len(slides) > 1 and not any(alarms):
            members[negative] = True
            why_review = _TOO_WEAK.format(len(slides))
    found = {reason for each in own for reason in ruling.reasons_against_negative(each)}
    if (lacking := len(slides) - len(own)) or found:
        members = never_negative(members, negative)
        if calibration and members.sum() != 1:
            why_review = why_review or _why_not_negative(lacking, found)
    by_index = dict(zip(indices, sets, strict=True))
    places = {n: e.evidence.places for n, e in zip(indices, own, strict=True) if e.evidence}
    return CaseAnswer(
        weakest.model,
        weakest.card,
        members,
        probabilities,
        tuple(map(by_index.get, range(len(slides)))),
        tuple(indices[n] for n in np.flatnonzero(positive)),
        whole is not None,
        tuple(map(places.get, range(len(slides)))),
        why_review,
    )


def _is_alarm(scores: SlideScores, negative: int, slides: int) -> bool:
    own = scores.calibration
    return own is not None and excludes_negative(own, scores.probabilities, negative, slides)


def _why_not_negative(lacking: int, reasons: set[Reason]) -> str:
    causes = [f"it lacks the result of {number_of(lacking, 'slide')}"] * bool(lacking)
    causes += [describe_reasons(each for each in Reason if each in reasons)] * bool(reasons)
    return f"It needs review because {', and '.join(causes)}."


def _settings(scores: SlideScores) -> tuple[object, ...]:
    own = scores.calibration
    return scores.card.zoom, own and (own.alpha, own.rule)
