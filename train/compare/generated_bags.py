"""Synthetic bags for the study of the bag-to-instance gap. Instances are noisy prototypes."""

import numpy as np

from napari_ufcmil.base.settings import (
    UNKNOWN_ENCODER,
    Classes,
    ImportedFeatures,
    Pipeline,
    imported_tiling,
)
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.slide.tree import build_tree

from ..cohort.cohort import CohortSlide
from ..cohort.in_memory import InMemoryCohort

KINDS = ("independent", "co-occurrence", "ordered")
BAGS = 1000
_SIZES = (10, 21)
_TYPES, _WIDTH, _POSITION_WIDTH = 10, 32, 16
# Prototypes then lie about five standard deviations of the noise apart.
_NOISE = 1.6
_FIRST, _SECOND, _FILLERS_FROM = 0, 1, 2
_TILING = imported_tiling((1.0,), 256)


def generated_cohort(kind: str, seed: int) -> InMemoryCohort:
    """Generate bags whose lesion is the instances that make a bag positive."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    prototypes = random.standard_normal((_TYPES, _WIDTH))
    trees = {size: build_tree(np.ones((1, size), bool), _TILING, 1) for size in range(*_SIZES)}
    slides, held = [], {}
    for number in range(BAGS):
        name, label = f"{kind}-{seed}-{number}", number % 2
        types = bag_types(kind, bool(label), random)
        features = prototypes[types] + _NOISE * random.standard_normal((len(types), _WIDTH))
        if kind == "ordered":
            features = np.hstack([features, _positions(len(types))])
        bag = Bag(trees[len(types)], (features.astype(np.float16),))
        held[name] = (bag, types[None] < _FILLERS_FROM)
        slides.append(CohortSlide(name, name, label, name, 1, annotation=name * label))
    pipeline = Pipeline(
        _TILING, UNKNOWN_ENCODER, imported=ImportedFeatures(placed=True, scaled=False)
    )
    classes = Classes(("negative", "positive"), 0)
    return InMemoryCohort(classes, pipeline, "", tuple(slides), generated_tissue=True, held=held)


def bag_types(kind: str, positive: bool, random: np.random.Generator) -> np.ndarray:
    """Draw the types of a bag's instances.

    A positive bag has the first type; both types; or the first type before the second. A negative
    one has neither; at most one of them; or both in the other order.
    """
    types = random.integers(_FILLERS_FROM, _TYPES, random.integers(*_SIZES))
    firsts, seconds = [_FIRST] * random.integers(1, 3), [_SECOND] * random.integers(1, 3)
    if kind == "independent":
        wanted = firsts * positive
    elif kind == "co-occurrence":
        wanted = firsts + seconds if positive else [firsts, seconds, []][random.integers(3)]
    else:
        wanted = firsts + seconds if positive else seconds + firsts
    places = random.choice(len(types), len(wanted), replace=False)
    types[np.sort(places) if kind == "ordered" else places] = wanted
    return types


def _positions(count: int) -> np.ndarray:
    """Vaswani et al.'s sinusoids."""
    angles = np.arange(count)[:, None] * 100.0 ** (-np.arange(0, 1, 2 / _POSITION_WIDTH))
    return np.hstack([np.sin(angles), np.cos(angles)])
