"""Applies a model's conformal rules to a result: the slide's verdict, and its patches' marks."""

import math
from dataclasses import replace
from enum import StrEnum
from typing import TypeVar

import numpy as np

from ..model.card import ModelCard
from ..uncertainty.cases import never_negative
from ..uncertainty.conformal import PatchRule
from ..uncertainty.mahalanobis import MAX_UNFAMILIAR_SHARE, is_unfamiliar
from ..uncertainty.probability import softmax
from ..uncertainty.sizes import SizeMismatch
from .places import PLACE_THRESHOLD
from .result import Result, SlideScores
from .warnings import PARTLY_READ, Reason

AnyResult = TypeVar("AnyResult", bound=SlideScores)
NOTICEABLE_ENLARGEMENT = 1.1
# The documented values of a verdict that names no class.
NEEDS_REVIEW, NO_VERDICT = "needs review", "not calibrated"


class Outcome(StrEnum):
    """The kind of a verdict, whatever the classes are called. The values are stored in reviews."""

    NEEDS_REVIEW = NEEDS_REVIEW
    POSITIVE = "positive"
    NEGATIVE = "negative"
    NOT_CALIBRATED = NO_VERDICT


WITHOUT_VERDICT = (Outcome.NEEDS_REVIEW, Outcome.NOT_CALIBRATED)


def prediction_set(scores: SlideScores) -> np.ndarray:
    """Return the classes that cannot be excluded, as `[C]` booleans. Without thresholds, all."""
    if scores.calibration is None:
        return np.ones(len(scores.card.classes.names), bool)
    members = scores.calibration.prediction_sets(scores.probabilities)
    if reasons_against_negative(scores):
        return never_negative(members, scores.card.classes.negative)
    return members


def single_class(members: np.ndarray) -> int | None:
    """Return the one class of a `[C]` prediction set; None, for "needs review", if not one."""
    return int(members.argmax()) if members.sum() == 1 else None


def outcome_of_set(card: ModelCard, members: np.ndarray) -> Outcome:
    if card.calibration is None:
        return Outcome.NOT_CALIBRATED
    if (index := single_class(members)) is None:
        return Outcome.NEEDS_REVIEW
    return Outcome.NEGATIVE if index == card.classes.negative else Outcome.POSITIVE


def name_of_set(card: ModelCard, members: np.ndarray) -> str:
    """Return a set's verdict as tables give it: a class name, `NEEDS_REVIEW` or `NO_VERDICT`."""
    kind = outcome_of_set(card, members)
    return kind.value if kind in WITHOUT_VERDICT else card.classes.names[members.argmax()]


def verdict(scores: SlideScores) -> int | None:
    return single_class(prediction_set(scores))


def verdict_name(scores: SlideScores) -> str:
    return name_of_set(scores.card, prediction_set(scores))


def outcome(scores: SlideScores) -> Outcome:
    return outcome_of_set(scores.card, prediction_set(scores))


def shown_probability(scores: SlideScores) -> tuple[str, float]:
    """Return the name and probability of the verdict's class, or else of the most probable class.

    The model must be calibrated.
    """
    assert scores.prediction is not None
    shown = scores.prediction if (index := verdict(scores)) is None else index
    return scores.card.classes.names[shown], float(scores.probabilities[shown])


def reasons_against_negative(scores: SlideScores) -> tuple[Reason, ...]:
    """Return why a slide, and any case with it, cannot be negative whatever it scores.

    This is the one rule for negative verdicts: all tissue was read, the result is that of the
    current file, and the guarantee applies.
    """
    size, explored = size_mismatch(scores), scores.exploration
    implied = {
        Reason.DAMAGED: scores.lost,
        Reason.OBSCURED: scores.obscured_share,
        Reason.LARGER: size == "larger",
        Reason.SMALLER: size == "smaller",
        Reason.UNFAMILIAR: unfamiliar(scores) or scores.unfamiliar_share > MAX_UNFAMILIAR_SHARE,
        Reason.COARSER: _is_too_coarse(scores),
        Reason.FOUND_BY_HAND: explored and explored.highest > PLACE_THRESHOLD,
    }
    recorded = {warning.reason for warning in scores.warnings}
    return tuple(each for each in Reason if each in recorded or implied.get(each))


def is_partly_read(scores: SlideScores) -> bool:
    return any(each in PARTLY_READ for each in reasons_against_negative(scores))


def is_withheld(scores: SlideScores) -> bool:
    """Whether the thresholds alone would give a verdict, and the slide needs review instead."""
    if scores.calibration is None or verdict(scores) is not None:
        return False
    return bool(scores.calibration.prediction_sets(scores.probabilities).sum() == 1)


def _is_too_coarse(scores: SlideScores) -> bool:
    """Whether the scan was enlarged, and more so than any calibration slide is known to be."""
    pipeline, calibrated_on = scores.card.pipeline, scores.card.calibration_slides
    coarsest = calibrated_on.mpps[1] if calibrated_on and calibrated_on.mpps else 0
    needed = max(pipeline.tiling.mpps[-1], coarsest)
    return not pipeline.imported and scores.slide.mpp > needed * NOTICEABLE_ENLARGEMENT


def unfamiliar(scores: SlideScores) -> bool | None:
    """Whether the slide is unlike the training slides; None if that cannot be checked."""
    distance, usual = scores.distance, scores.calibration.distances if scores.calibration else ()
    by_calibration = None if distance is None else is_unfamiliar(distance, usual)
    if by_calibration is None and scores.unfamiliar_patches is not None:
        far = (distance or 0) > (scores.card.distance_limit or math.inf)
        return far or scores.unfamiliar_share > MAX_UNFAMILIAR_SHARE
    return by_calibration


def size_mismatch(scores: SlideScores) -> SizeMismatch | None:
    """Return whether the slide is far "larger" or "smaller" than the calibration slides."""
    sizes = scores.card.calibration_sizes
    return sizes.mismatch(scores.finest_patches) if sizes else None


def at_alpha(scores: AnyResult, alpha: float) -> AnyResult:
    """Return the same scores under another α, with a record of the change."""
    if scores.card.calibration is None:
        return scores
    first = scores.first_alpha or scores.card.calibration.alpha
    card = scores.card.at_alpha(alpha)
    return replace(scores, card=card, first_alpha=None if alpha == first else first)


def marks(result: Result, rule: PatchRule) -> np.ndarray | None:
    """Return the finest patches that a rule picks, as `[N]` booleans; None if no rule applies."""
    if result.calibration is None or result.card.classes.negative is None:
        return None
    lesion = result.before_exploration().patch_scores(-1)
    return result.calibration.marks(rule, lesion, result.unfamiliar)


def flagged(result: Result) -> np.ndarray | None:
    return marks(result, PatchRule.FLAGGED)


def transferred_sets(result: Result) -> np.ndarray | None:
    """Apply the slide's thresholds to the finest patches: `[N, C]` booleans, with no guarantee."""
    if result.calibration is None:
        return None
    # The thresholds were set on scores at the model's temperature.
    logits = result.before_exploration().patch_logits[-1] / result.card.temperature
    return result.calibration.prediction_sets(softmax(logits))
