"""What a model's conformal rules make of a result: the slide's verdict, and its patches' marks."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..uncertainty.cases import with_unseen
from ..uncertainty.conformal import PatchRule
from ..uncertainty.familiarity import MOST_UNFAMILIAR, is_unfamiliar
from ..uncertainty.probability import softmax
from ..uncertainty.sizes import Misfit
from . import exploring
from .result import Result, SlideScores

Scores = TypeVar("Scores", bound=SlideScores)
# Nearly every slide has a small fold, so a little obscured tissue gives only a warning.
MOST_OBSCURED = 0.05


def prediction_set(scores: SlideScores) -> np.ndarray:
    """The classes that cannot be excluded, as `[C]` booleans. Without a calibration, all."""
    if scores.calibration is None:
        return np.ones(len(scores.card.classes.names), bool)
    members = scores.calibration.prediction_sets(scores.probabilities)
    return with_unseen(members, scores.card.classes.negative) if is_hidden(scores) else members


def is_hidden(scores: SlideScores) -> bool:
    """Whether so much of a slide is lost or obscured that it cannot be called negative."""
    return bool(scores.lost) or scores.obscured_share > MOST_OBSCURED


def verdict(scores: SlideScores) -> int | None:
    """The set's one class; None, for "needs review", if it has several or none."""
    members = np.flatnonzero(prediction_set(scores))
    return int(members[0]) if len(members) == 1 else None


def unfamiliar(scores: SlideScores) -> bool | None:
    """Whether the slide is unlike the training slides; None if that cannot be checked."""
    if scores.distance is None:
        return None
    warned = is_unfamiliar(
        scores.distance, scores.calibration.distances if scores.calibration else ()
    )
    if warned is None and scores.unfamiliar_patches is not None:
        far = scores.distance > (scores.card.distance_limit or math.inf)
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
