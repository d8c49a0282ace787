"""Teaching a model to mark tissue like that which was outlined as unfamiliar.

Distance alone misses it: a tuned encoder puts benign glands close to carcinoma.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from napari_ufcmil.features.bag import Bag
from napari_ufcmil.trained.bundle import Bundle

from ..cohort.bags import Bags
from ..cohort.cohort import Cohort, Member
from .guide import highest_below

_PER_SLIDE, _STRENGTH = 1000, 0.01
# Against 1 each for clean tissue and for lesion.
_UNFAMILIAR_WEIGHT = 0.7


def with_probes(bundle: Bundle, bags: Bags, members: Sequence[Member]) -> Bundle:
    """Add a linear probe for each level, if these slides have unfamiliar tissue at all of them."""
    cohort, random = bags.cohort, np.random.default_rng(bundle.card.seed)
    if not any(cohort.has_unfamiliar(member) for member in members):
        return bundle
    samples: list[list[list[np.ndarray]]] = [[[], [], []] for _ in cohort.pipeline.tiling.mpps]
    for member in members:
        bag = cohort.bag(member)
        for kinds, rows, masks in zip(
            samples, bag.features, _kinds(cohort, member, bag), strict=True
        ):
            for sample, mask in zip(kinds, masks, strict=True):
                if mask.any():
                    sample.append(rows[random.permutation(np.flatnonzero(mask))[:_PER_SLIDE]])
    if not all(unfamiliar and (clean or lesion) for unfamiliar, clean, lesion in samples):
        return bundle
    assert bundle.known
    probes = np.array([_probe(kinds) for kinds in samples], np.float32)
    return replace(bundle, known=replace(bundle.known, probes=probes))


def _kinds(cohort: Cohort, member: Member, bag: Bag) -> list[tuple[np.ndarray, ...]]:
    """For each level, the patches that are wholly unfamiliar, surely clean, and lesion."""
    unfamiliar = cohort.unfamiliar_patches(member, bag.tree)
    clean, lesion = ~unfamiliar, np.zeros_like(unfamiliar)
    if grid := cohort.lesion_grid(member):
        shares = grid.shares(bag.tree, -1)
        clean, lesion = shares.is_clean & ~unfamiliar, shares.is_lesion
    elif member.label != cohort.classes.negative:
        clean, lesion = lesion, clean
    by_level = (highest_below(bag.tree, 1.0 * each) for each in (~unfamiliar, ~clean, lesion))
    return [(a == 0, b == 0, c > 0) for a, b, c in zip(*by_level, strict=True)]


def _probe(kinds: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """`[D + 1]` weights and bias. Within each kind of patch, a slide counts by its size's root."""
    weights = []
    for share, slides in zip((_UNFAMILIAR_WEIGHT, 1, 1), kinds, strict=True):
        total = sum(len(rows) ** 0.5 for rows in slides)
        weights += [np.full(len(rows), share / total / len(rows) ** 0.5) for rows in slides]
    rows = np.concatenate([each for slides in kinds for each in slides], dtype=np.float32)
    unfamiliar = np.arange(len(rows)) < sum(map(len, kinds[0]))
    mean, std = rows.mean(0), rows.std(0) + 0.1 * rows.std(0).mean() + 1e-6
    fit = LogisticRegression(C=_STRENGTH, max_iter=1000)
    fit.fit((rows - mean) / std, unfamiliar, len(rows) * np.concatenate(weights))
    slopes = fit.coef_[0] / std
    return np.append(slopes, fit.intercept_[0] - slopes @ mean)
