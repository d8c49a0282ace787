"""Setting how far a round of teaching may lower a model's scores."""

from collections.abc import Sequence

import numpy as np

from napari_ufcmil.model.guard import Guard
from napari_ufcmil.model.taught import Head, evened

from .lessons import Lesson, joined

_DIRECTIONS = 128
# Squared distances, where two patches of a slide lie about 1 apart. At 0.03, rejected mucosa and
# epidermis already take a tenth of the carcinoma off some other slides.
_REACH_ELSEWHERE, _REACH_AT_HOME = 0.02, 0.06


def fit_guard(
    head: Head, lessons: Sequence[Lesson], kept: np.ndarray, lesion: np.ndarray | None
) -> Guard:
    """The guard of a head that has the `kept` examples. `lesion` holds the model's own."""
    features, clean = joined(lessons, "features")[kept], joined(lessons, "targets")[kept] <= 0.5
    known = features[~clean] if lesion is None else np.concatenate([features[~clean], lesion])
    surroundings = joined(lessons, "surroundings")[kept[clean]]
    projection = _random_projection(features.shape[1])
    examples = (evened(features[clean]), surroundings, evened(known))
    own, around, of_lesion = (
        (head.standardised(each) @ projection).astype(np.float32) for each in examples
    )
    return Guard(projection, own, around, of_lesion, _reach(head, lessons))


def guarded_scores(head: Head, lesson: Lesson) -> np.ndarray:
    """The log-odds of a lesson's examples, by a head that was not fitted to their slide."""
    after = head.mix[0] * lesson.scores + head.correction(lesson.features)
    if not (guard := head.guard):
        return after
    rows = (evened(lesson.features), lesson.surroundings)
    own, surroundings = (head.standardised(each) @ guard.projection for each in rows)
    return np.where(guard.allows(own, surroundings, own), after, np.maximum(after, lesson.scores))


def _reach(head: Head, lessons: Sequence[Lesson]) -> np.ndarray:
    """Clean examples reach further as lesion is outlined too.

    On other slides that takes several patients' lesion, since one shows only one kind of it.
    """
    breadth = head.mix[1]
    patients = {each.patient or each.fingerprint for each in lessons if len(each.lesion)}
    elsewhere = _REACH_ELSEWHERE * (1 + breadth * max(len(patients) - 1, 0) ** 2)
    return np.array([elsewhere, max(elsewhere, _REACH_AT_HOME / (1 - breadth) ** 2)], np.float32)


def _random_projection(width: int) -> np.ndarray:
    """Unlike the examples' own directions, random ones keep the distances of any tissue."""
    random = np.random.default_rng(0).normal(size=(width, min(width, _DIRECTIONS)))
    return (np.linalg.qr(random)[0] * np.sqrt(width / random.shape[1])).astype(np.float32)
