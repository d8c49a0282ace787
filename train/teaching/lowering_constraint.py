"""Fitting the constraint on where a round of teaching may lower a model's scores."""

from collections.abc import Sequence

import numpy as np

from napari_ufcmil.model.kernel_correction import KernelCorrection, signed_sqrt
from napari_ufcmil.model.lowering_constraint import LoweringConstraint

from .examples import SlideExamples, concatenated

_DIRECTIONS = 128
# Squared distances, where two patches of a slide lie about 1 apart. At 0.03, rejected mucosa and
# epidermis already take a tenth of the carcinoma off some other slides.
_REACH_OTHER_SLIDE, _REACH_SAME_SLIDE = 0.02, 0.06


def fit_constraint(
    head: KernelCorrection,
    examples: Sequence[SlideExamples],
    kept: np.ndarray,
    lesion: np.ndarray | None,
) -> LoweringConstraint:
    """Fit the constraint of a head that was fitted to the `kept` rows of these examples.

    `lesion`, `[L, D]`, holds the features of lesion that the model kept from its training.
    """
    features = concatenated(examples, "features")[kept]
    clean = concatenated(examples, "targets")[kept] <= 0.5
    all_lesion = features[~clean] if lesion is None else np.concatenate([features[~clean], lesion])
    surroundings = concatenated(examples, "surroundings")[kept[clean]]
    projection = _random_projection(features.shape[1])
    parts = (signed_sqrt(features[clean]), surroundings, signed_sqrt(all_lesion))
    own, around, of_lesion = (
        (head.standardised(each) @ projection).astype(np.float32) for each in parts
    )
    return LoweringConstraint(projection, own, around, of_lesion, _reach(head, examples))


def held_out_scores(head: KernelCorrection, slide: SlideExamples) -> np.ndarray:
    """The log-odds of a slide's examples, by a head that was not fitted to their slide."""
    after = head.mix[0] * slide.scores + head.correction(slide.features)
    if not (constraint := head.constraint):
        return after
    rows = (signed_sqrt(slide.features), slide.surroundings)
    own, surroundings = (head.standardised(each) @ constraint.projection for each in rows)
    may_lower = constraint.allows(own, surroundings, own)
    return np.where(may_lower, after, np.maximum(after, slide.scores))


def _reach(head: KernelCorrection, examples: Sequence[SlideExamples]) -> np.ndarray:
    """The squared distances within which clean examples apply: on other slides, and on their own.

    They grow as lesion is outlined too. On other slides that takes the lesion of several patients,
    since one patient shows only one kind of it.
    """
    breadth = head.mix[1]
    patients = {each.patient or each.fingerprint for each in examples if len(each.lesion)}
    elsewhere = _REACH_OTHER_SLIDE * (1 + breadth * max(len(patients) - 1, 0) ** 2)
    return np.array([elsewhere, max(elsewhere, _REACH_SAME_SLIDE / (1 - breadth) ** 2)], np.float32)


def _random_projection(width: int) -> np.ndarray:
    """A random projection, which preserves distances for any tissue, unlike the examples' PCA."""
    random = np.random.default_rng(0).normal(size=(width, min(width, _DIRECTIONS)))
    return (np.linalg.qr(random)[0] * np.sqrt(width / random.shape[1])).astype(np.float32)
