"""What a model's conformal rules make of a result: the slide's verdict, and its patches' marks."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..uncertainty.cases import never_negative
from ..uncertainty.conformal import PatchRule
from ..uncertainty.familiarity import MOST_UNFAMILIAR, is_unfamiliar
from ..uncertainty.probability import softmax
from ..uncertainty.sizes import Misfit
from . import exploring
from .places import PROBABLE
from .reasons import PARTLY_READ, Reason
from .result import Result, SlideScores

Scores = TypeVar("Scores", bound=SlideScores)
NOTICEABLE_ENLARGEMENT = 1.1


def prediction_set(scores: SlideScores) -> np.ndarray:
    """The classes that cannot be excluded, as `[C]` booleans. Without a calibration, all."""
    if scores.calibration is None:
        return np.ones(len(scores.card.classes.names), bool)
    members = scores.calibration.prediction_sets(scores.probabilities)
    if reasons_against_negative(scores):
        return never_negative(members, scores.card.classes.negative)
    return members


def reasons_against_negative(scores: SlideScores) -> tuple[Reason, ...]:
    """Why a slide, and any case with it, cannot be negative whatever it scores.

    This is the one rule for negative verdicts: all tissue was read, the result is of the file as it
    now is, and the promise applies.
    """
    size, explored = misfit(scores), scores.exploration
    holds = {
        Reason.DAMAGED: scores.lost,
        Reason.OBSCURED: scores.obscured_share,
        Reason.LARGER: size == "larger",
        Reason.SMALLER: size == "smaller",
        Reason.UNFAMILIAR: unfamiliar(scores) or scores.unfamiliar_share > MOST_UNFAMILIAR,
        Reason.COARSER: _is_too_coarse(scores),
        Reason.FOUND_BY_HAND: explored and explored.highest > PROBABLE,
    }
    return tuple(each for each in Reason if each in scores.reasons or holds.get(each))


def is_partly_read(scores: SlideScores) -> bool:
    return any(each in PARTLY_READ for each in reasons_against_negative(scores))


def is_withheld(scores: SlideScores) -> bool:
    """Whether the thresholds alone would give a verdict, and the slide needs review instead."""
    own = scores.calibration
    decided = own is not None and own.prediction_sets(scores.probabilities).sum() == 1
    return bool(decided) and verdict(scores) is None


def _is_too_coarse(scores: SlideScores) -> bool:
    """Whether the scan was enlarged, and more so than any calibration slide is known to be."""
    pipeline, calibrated_on = scores.card.pipeline, scores.card.calibration_slides
    coarsest = calibrated_on.mpps[1] if calibrated_on and calibrated_on.mpps else 0
    needed = max(pipeline.tiling.mpps[-1], coarsest)
    return not pipeline.imported and scores.slide.mpp > needed * NOTICEABLE_ENLARGEMENT


def verdict(scores: SlideScores) -> int | None:
    """The set's one class; None, for "needs review", if it has several or none."""
    members = np.flatnonzero(prediction_set(scores))
    return int(members[0]) if len(members) == 1 else None


def unfamiliar(scores: SlideScores) -> bool | None:
    """Whether the slide is unlike the training slides; None if that cannot be checked."""
    distance, usual = scores.distance, scores.calibration.distances if scores.calibration else ()
    warned = None if distance is None else is_unfamiliar(distance, usual)
    if warned is None and scores.unfamiliar_patches is not None:
        far = (distance or 0) > (scores.card.distance_limit or math.inf)
        return far or scores.unfamiliar_share > MOST_UNFAMILIAR
    return warned


def misfit(scores: SlideScores) -> Misfit | None:
    """Whether the slide is far larger or smaller than the calibration slides."""
    sizes = scores.card.calibration_sizes
    return sizes.misfit(scores.finest_patches) if sizes else None


def at_alpha(scores: Scores, alpha: float) -> Scores:
    """The same scores under another α, with a record of the change."""
    if scores.card.calibration is None:
        return scores
    first = scores.first_alpha or scores.card.calibration.alpha
    card = scores.card.at_alpha(alpha)
    return replace(scores, card=card, first_alpha=None if alpha == first else first)


def marks(result: Result, rule: PatchRule) -> np.ndarray | None:
    """The finest patches that a rule picks, as booleans; None where patch rules do not apply."""
    if result.calibration is None or result.card.classes.negative is None:
        return None
    lesion = exploring.as_ruled(result).patch_scores(-1)
    return result.calibration.marks(rule, lesion, result.unfamiliar)


def flagged(result: Result) -> np.ndarray | None:
    return marks(result, PatchRule.FLAGGED)


def transferred_sets(result: Result) -> np.ndarray | None:
    """The slide's thresholds on the finest patches, `[N, C]`. They carry no guarantee."""
    if result.calibration is None:
        return None
    # The thresholds were set on scores at the model's temperature.
    logits = exploring.as_ruled(result).patch_logits[-1] / result.card.temperature
    return result.calibration.prediction_sets(softmax(logits))
