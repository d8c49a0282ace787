"""A model's verdict on a case, which is all of one patient's slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..model.card import ModelCard
from ..uncertainty.cases import (
    case_probabilities,
    excludes_negative,
    joined_set,
    never_negative,
)
from . import ruling
from .result import ModelRecord, SlideScores
from .warnings import Reason


@dataclass(frozen=True, eq=False)
class CaseVerdict:
    """A model's prediction set for a case, with what it was derived from."""

    model: ModelRecord
    card: ModelCard
    prediction_set: np.ndarray  # `[C]` booleans
    probabilities: np.ndarray
    slide_sets: tuple[np.ndarray | None, ...]  # each slide's; None for a slide without a result
    positives: tuple[int, ...]  # the indices of the slides that are called positive
    calibrated_on_cases: bool  # if not, it rests on the calibration of single slides
    slide_places: tuple[int | None, ...]  # each slide's places to check, if they are counted
    reasons: tuple[Reason, ...]  # against a negative verdict, from any of its slides
    too_weak: bool  # whether no slide is positive surely enough for a case of this size

    @cached_property
    def places(self) -> int | None:
        """The number of places to check on all its slides; None if the model counts none."""
        counts = [each for each in self.slide_places if each is not None]
        return sum(counts) if counts else None

    @cached_property
    def verdict(self) -> int | None:
        """The one class in the prediction set, or None."""
        return ruling.single_class(self.prediction_set)

    @property
    def verdict_name(self) -> str:
        return ruling.name_of_set(self.card, self.prediction_set)

    @cached_property
    def outcome(self) -> ruling.Outcome:
        return ruling.outcome_of_set(self.card, self.prediction_set)

    def slide_verdict(self, index: int) -> str:
        """Return the name of the verdict on one of its slides, or "" if that has none."""
        members = self.slide_sets[index]
        if members is None or self.card.calibration is None:
            return ""
        return ruling.name_of_set(self.card, members)

    @property
    def possible_classes(self) -> list[str]:
        """The names of the classes in the prediction set."""
        return [self.card.classes.names[n] for n in np.flatnonzero(self.prediction_set)]

    @cached_property
    def slides_without_result(self) -> int:
        return sum(each is None for each in self.slide_sets)

    @cached_property
    def slides_to_review(self) -> int:
        return sum(bool(each is not None and each.sum() != 1) for each in self.slide_sets)


def judge_case(
    slides: Sequence[SlideScores | None], model_sha256: str | None = None, is_patient: bool = True
) -> CaseVerdict | None:
    """Return the verdict on a case, or None if none of its slides has a result.

    Only results of the model `model_sha256` count, or else those of the first result's model. A
    slide without such a result keeps the case from being negative. Unless `is_patient`, the case is
    a slide whose patient is unknown, and the calibration of whole cases does not apply.
    """
    models = [each.model.sha256 for each in slides if each]
    if not models:
        return None
    wanted = model_sha256 if model_sha256 in models else models[0]
    by_index = {n: each for n, each in enumerate(slides) if each and each.model.sha256 == wanted}
    indices, results, count = list(by_index), list(by_index.values()), len(slides)
    # The case gets the guarantee of the largest α among its slides.
    loosest = max(results, key=lambda each: each.calibration.alpha if each.calibration else 0)
    calibration, negative = loosest.calibration, loosest.card.classes.negative
    sets = np.array([ruling.prediction_set(each) for each in results])
    probabilities = case_probabilities(np.array([each.probabilities for each in results]), negative)
    positive = (sets.sum(1) == 1) & (sets.argmax(1) != negative) & (negative is not None)

    alike = is_patient and len({_ruling_settings(each) for each in results}) == 1
    whole = calibration.for_case_of(count) if calibration and alike else None
    members, too_weak = joined_set(sets, negative), False
    if whole:
        # A wider set keeps the guarantee, and keeps a case from contradicting its slides.
        kept = members if count == 1 else sets[positive].any(0)
        members = whole.prediction_sets(probabilities) | kept
    elif calibration and negative is not None and count > 1 and not members[negative]:
        too_weak = not any(_is_surely_positive(each, negative, count) for each in results)
        members[negative] = too_weak
    reasons = {reason for each in results for reason in ruling.reasons_against_negative(each)}
    if reasons or len(results) < count:
        members = never_negative(members, negative)
    slide_sets = dict(zip(indices, sets, strict=True))
    places = {n: each.evidence.places for n, each in by_index.items() if each.evidence}
    return CaseVerdict(
        loosest.model,
        loosest.card,
        members,
        probabilities,
        slide_sets=tuple(map(slide_sets.get, range(count))),
        positives=tuple(indices[n] for n in np.flatnonzero(positive)),
        calibrated_on_cases=whole is not None,
        slide_places=tuple(map(places.get, range(count))),
        reasons=tuple(each for each in Reason if each in reasons),
        too_weak=too_weak,
    )


def _is_surely_positive(scores: SlideScores, negative: int, slides: int) -> bool:
    own = scores.calibration
    return own is not None and excludes_negative(own, scores.probabilities, negative, slides)


def _ruling_settings(scores: SlideScores) -> tuple[object, ...]:
    own = scores.calibration
    return scores.card.zoom, own and (own.alpha, own.rule)
