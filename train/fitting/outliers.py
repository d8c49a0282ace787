"""Fitting a model's outlier detector, and choosing the lesion examples that it stores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from napari_ufcmil.features.bag import Bag
from napari_ufcmil.model.model import MOST_LESION_EXAMPLES, TrainedModel
from napari_ufcmil.model.outliers import OutlierDetector
from napari_ufcmil.slide.tree import highest_below
from napari_ufcmil.uncertainty.coreset import Coreset, fit_coreset
from napari_ufcmil.uncertainty.mahalanobis import (
    distance_channels,
    fit_reference,
    limit_from_validation,
)

from ..cohort.bags import BagCache
from ..cohort.cohort import CohortSlide

_SAMPLED_PATCHES, _FEWEST_PER_SLIDE = 8192, 32
_TINY = 1e-6


class _Sample(NamedTuple):
    """One level's features, slide by slide. Lesion is drawn apart, since it can be very rare."""

    anywhere: list[np.ndarray]
    lesion: list[np.ndarray]


def with_outlier_detector(
    model: TrainedModel,
    bags: BagCache,
    train: Sequence[CohortSlide],
    validation: Sequence[CohortSlide],
) -> TrainedModel:
    """Add a detector that is fitted to `train`, with limits that are set on `validation`."""
    card, random = model.card, np.random.default_rng(model.card.seed)
    channels = distance_channels(card.pipeline.encoder, card.network.feature_dim)
    reference = fit_reference((bag.features[-1] for bag in bags.each(train)), channels)
    samples = _samples(model, bags, train, channels)
    coresets = (fit_coreset(_joined(each, random), random) for each in samples)
    detector = OutlierDetector(reference, tuple(coresets))
    detector = widened_detector(replace(model, outlier_detector=detector), bags, validation)
    measures = [
        detector.measures(*each) for each in _with_distances(detector, bags.each(validation))
    ]
    usual = np.median(measures, 0).clip(_TINY)
    card = replace(card, distance_limit=limit_from_validation((measures / usual).max(1)))
    return replace(model, card=card, outlier_detector=replace(detector, usual=usual))


def lesion_examples(
    model: TrainedModel, bags: BagCache, members: Sequence[CohortSlide]
) -> np.ndarray | None:
    """The `[L, D]` features of some finest lesion patches, drawn evenly from the slides."""
    random, negative = np.random.default_rng(model.card.seed), model.card.classes.negative
    positive = [each for each in members if negative not in (None, each.label)]
    chosen = [positive[n] for n in random.permutation(len(positive))[:MOST_LESION_EXAMPLES]]
    slides = []
    for member, bag in zip(chosen, bags.each(chosen), strict=True):
        rows = random.permutation(np.flatnonzero(_lesion(model, bags, member, bag)))
        slides.append(bag.features[-1][rows[:MOST_LESION_EXAMPLES]])
    return interleaved(slides)


def interleaved(groups: Sequence[np.ndarray]) -> np.ndarray | None:
    """Interleave the groups' rows, up to `MOST_LESION_EXAMPLES`; None if there are none."""
    if not any(map(len, groups)):
        return None
    ranks = np.concatenate([np.arange(len(each)) for each in groups])
    return np.concatenate(groups)[np.argsort(ranks, kind="stable")[:MOST_LESION_EXAMPLES]]


def widened_detector(
    model: TrainedModel, bags: BagCache, members: Sequence[CohortSlide]
) -> OutlierDetector:
    """Raise the detector's limits until 95% of these slides' patches, and lesion, pass."""
    return _widened(model, bags, members, lambda sample: filter(None, sample))


def detector_widened_per_slide(
    model: TrainedModel, bags: BagCache, members: Sequence[CohortSlide]
) -> OutlierDetector:
    """Raise the detector's limits until 95% of the patches of each of these slides pass."""
    return _widened(model, bags, members, lambda sample: ([each] for each in sample.anywhere))


def _widened(
    model: TrainedModel,
    bags: BagCache,
    members: Sequence[CohortSlide],
    groups_of: Callable[[_Sample], Iterable[list[np.ndarray]]],
) -> OutlierDetector:
    """Raise each level's limit so that it admits each group of that level's sampled features."""
    detector = model.outlier_detector
    assert detector
    if not detector.coresets:
        return detector
    samples = _samples(model, bags, members, len(detector.reference.mean))
    coresets = (
        reduce(Coreset.with_limit_for, groups_of(sample), coreset)
        for coreset, sample in zip(detector.coresets, samples, strict=True)
    )
    return replace(detector, coresets=tuple(coresets))


def _with_distances(
    detector: OutlierDetector, bags: Iterable[Bag]
) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    return ((bag.features[-1], detector.coresets[-1].distances(bag.features[-1])) for bag in bags)


def _joined(sample: _Sample, random: np.random.Generator) -> np.ndarray:
    """The patches from anywhere, and up to half as many of lesion."""
    anywhere = np.concatenate(sample.anywhere)
    lesion = np.concatenate([anywhere[:0], *sample.lesion])
    return np.concatenate([anywhere, random.permutation(lesion)[: len(anywhere) // 2]])


def _samples(
    model: TrainedModel, bags: BagCache, members: Sequence[CohortSlide], channels: int
) -> list[_Sample]:
    random = np.random.default_rng(model.card.seed)
    most = max(_SAMPLED_PATCHES // len(members), _FEWEST_PER_SLIDE)
    levels = [_Sample([], []) for _ in range(model.card.network.levels)]
    for member, bag in zip(members, bags.each(members), strict=True):
        lesions = highest_below(bag.tree, _lesion(model, bags, member, bag))
        for sample, rows, lesion in zip(levels, bag.features, lesions, strict=True):
            for kept, among in zip(sample, (np.ones(len(rows)), lesion), strict=True):
                if (drawn := random.permutation(np.flatnonzero(among > 0))[:most]).size:
                    kept.append(rows[drawn, :channels])
    return levels


def _lesion(model: TrainedModel, bags: BagCache, member: CohortSlide, bag: Bag) -> np.ndarray:
    """Which finest patches are lesion: as annotated, or else as the model predicts."""
    negative = model.card.classes.negative
    if negative is None or member.label == negative:
        return np.zeros(len(bag.features[-1]), bool)
    if grid := bags.cohort.lesion_grid(member):
        return grid.shares(bag.tree, -1).is_lesion
    return model.score(bag).lesion_probability(negative) > 0.5
