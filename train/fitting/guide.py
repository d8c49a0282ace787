"""Teaching each level to guess the highest finest score below it, and choosing where to zoom."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from napari_ufcmil.features.bag import Bag
from napari_ufcmil.slide.tree import Chosen, PatchTree, count, every_patch, tissue_parents
from napari_ufcmil.trained.bundle import Bundle
from napari_ufcmil.trained.guide import Guide

from ..cohort.bags import Bags
from ..cohort.cohort import Member
from .learner import Learner

_RIDGE = 1.0
_PATCHES_PER_SLIDE = 1024
# Of each level's patches that hold lesion. Following lesions to their edges wins most of it back.
_SHARE_PASSED_OVER = 0.1


class FittedGuide(NamedTuple):
    """A guide with its figures, which are means over the validation slides."""

    guide: Guide
    share_encoded: float
    reach: float


def fit_guide(bundle: Bundle, learner: Learner) -> FittedGuide:
    """Fit the probes on the training slides, and their thresholds on the validation slides."""
    bags, train, validation, progress = (
        learner.bags,
        learner.train,
        learner.validation,
        learner.progress,
    )
    guide = Guide(_probes(bundle, bags.each(train, progress, "Learning where to zoom")), ())
    positive = [member for member in validation if member.label != bundle.card.classes.negative]
    lesions = {member: _lesion(bundle, bags, member) for member in positive}
    on_lesion = [_on_lesion(guide, bags[member], lesions[member]) for member in positive]
    by_level = map(np.concatenate, zip(*on_lesion, strict=True))
    thresholds = tuple(float(np.quantile(guesses, _SHARE_PASSED_OVER)) for guesses in by_level)
    guide = replace(guide, thresholds=thresholds)
    reach = np.mean([lesions[member][guide.choose(bags[member])[-1]].sum() for member in positive])
    shares = [share_encoded(bag.tree, guide.choose(bag)) for bag in bags.each(validation)]
    return FittedGuide(guide, float(np.mean(shares)), float(reach))


def share_encoded(tree: PatchTree, chosen: Chosen) -> float:
    return count(chosen) / count(every_patch(tree))


def highest_below(tree: PatchTree, finest: np.ndarray) -> list[np.ndarray]:
    """For each level's tissue patches, the highest of the finest level's values within them."""
    levels = [finest]
    for level in reversed(range(1, len(tree))):
        parents = tissue_parents(tree, level)
        highest = np.full(parents.max() + 1, -np.inf)
        np.maximum.at(highest, parents, levels[0])
        levels.insert(0, highest)
    return levels


def _probes(bundle: Bundle, bags: Iterable[Bag]) -> np.ndarray:
    """Ridge regression on standardised features, in which slides count alike."""
    network = bundle.network
    mean, std = network.feature_mean.cpu().numpy(), network.feature_std.cpu().numpy()
    levels, width = mean.shape
    gram, moments = np.zeros((levels, width + 1, width + 1)), np.zeros((levels, width + 1))
    for bag in bags:
        for n, target in enumerate(highest_below(bag.tree, _finest_log_odds(bundle, bag))):
            step = -(-len(target) // _PATCHES_PER_SLIDE)
            rows = (bag.features[n][::step] - mean[n]) / std[n]
            rows = np.pad(rows, ((0, 0), (0, 1)), constant_values=1)
            gram[n] += rows.T @ rows / len(rows)
            moments[n] += target[::step] @ rows / len(rows)
    penalty = np.diag([_RIDGE * gram[0, -1, -1]] * width + [0])
    probes = np.linalg.solve(gram + penalty, moments[..., None])[..., 0]
    probes[:, :-1] /= std
    probes[:, -1] -= (probes[:, :-1] * mean).sum(1)
    return probes.astype(np.float32)


def _finest_log_odds(bundle: Bundle, bag: Bag) -> np.ndarray:
    logits = bundle.score(bag).patch_logits[-1].astype(np.float64)
    is_negative = np.arange(logits.shape[1]) == bundle.card.classes.negative
    return logsumexp(logits[:, ~is_negative], 1) - logits[:, is_negative][:, 0]


def _lesion(bundle: Bundle, bags: Bags, member: Member) -> np.ndarray:
    """Each finest patch's share of a slide's lesion: as annotated, or as full zoom sees it."""
    bag, grid = bags[member], bags.cohort.lesion_grid(member)
    lesion = grid.shares(bag.tree, -1).lesion if grid else np.zeros(1)
    if not lesion.any():
        odds = _finest_log_odds(bundle, bag)
        lesion = odds >= min(odds.max(), 0)
    return lesion / lesion.sum()


def _on_lesion(guide: Guide, bag: Bag, lesion: np.ndarray) -> list[np.ndarray]:
    holds = highest_below(bag.tree, lesion)[:-1]
    return [guide.guesses(n, bag.features[n][some > 0]) for n, some in enumerate(holds)]
