"""Teaching each level to guess the highest finest score below it, and choosing where to zoom."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.slide.tree import Chosen, PatchTree, count, every_patch, tissue_parents
from napari_ufcmil.trained.bundle import Bundle
from napari_ufcmil.trained.guide import Guide

from ..cohort.bags import Bags
from ..cohort.cohort import Member
from .learner import Learner

_RIDGE = 0.2
_PATCHES_PER_SLIDE = 1024
# A coarse guess only ranks a slide's own patches, so how whole slides differ counts for little.
_BETWEEN_SLIDES = 0.05
# Of all patches, those that a slide without lesion has encoded below its coarsest level.
_SHARE_ZOOMED = 0.15


class FittedGuide(NamedTuple):
    """A guide with its figures, which are means over the validation slides."""

    guide: Guide
    share_encoded: float
    reach: float


def fit_guide(bundle: Bundle, learner: Learner) -> FittedGuide:
    """Fit the probes on the training slides, and measure the guide on the validation slides."""
    bags, validation, card = learner.bags, learner.validation, bundle.card
    train = bags.each(learner.train, learner.progress, "Learning where to zoom")
    guide = Guide(_probes(bundle, train), shares=_shares(card.pipeline.tiling))
    guide.probes[-1, -1] -= _least_lesion_guess(guide, bundle, bags.each(validation))
    positive = [member for member in validation if member.label != card.classes.negative]
    reach = np.mean([_lesion(bundle, bags, m)[guide.choose(bags[m])[-1]].sum() for m in positive])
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


def _shares(tiling: Tiling) -> tuple[float, ...]:
    """The shares to zoom into, such that each finer level gets equally many patches."""
    patches = np.array([1 / tiling.span(level) ** 2 for level in range(len(tiling.mpps))])
    each = _SHARE_ZOOMED * patches.sum() / (len(patches) - 1)
    return tuple(np.minimum(each / patches[1:], 1).tolist())


def _probes(bundle: Bundle, bags: Iterable[Bag]) -> np.ndarray:
    """Ridge regression on standardised features, in which slides count alike."""
    network = bundle.network
    mean, std = network.feature_mean.cpu().numpy(), network.feature_std.cpu().numpy()
    levels, width = mean.shape
    gram, moments = np.zeros((levels, width + 1, width + 1)), np.zeros((levels, width + 1))
    for bag in bags:
        for n, target in enumerate(highest_below(bag.tree, _finest_log_odds(bundle, bag))):
            step = -(-len(target) // _PATCHES_PER_SLIDE)
            rows, target = (bag.features[n][::step] - mean[n]) / std[n], target[::step]
            rows = np.pad(rows, ((0, 0), (0, 1)), constant_values=1)
            if n < levels - 1:
                rows = rows - (1 - _BETWEEN_SLIDES**0.5) * rows.mean(0)
                target = target - (1 - _BETWEEN_SLIDES**0.5) * target.mean()
            gram[n] += rows.T @ rows / len(rows)
            moments[n] += target @ rows / len(rows)
    penalty = np.diag([_RIDGE * gram[-1, -1, -1]] * width + [0])
    probes = np.linalg.solve(gram + penalty, moments[..., None])[..., 0]
    probes[:, :-1] /= std
    probes[:, -1] -= (probes[:, :-1] * mean).sum(1)
    return probes.astype(np.float32)


def _least_lesion_guess(guide: Guide, bundle: Bundle, bags: Iterable[Bag]) -> float:
    """The finest guess that as many patches exceed as full zoom takes for lesion.

    Regression draws the guesses toward the mean, where a rare lesion would never reach 0.
    """
    both = [(guide.guesses(-1, bag.features[-1]), _finest_log_odds(bundle, bag)) for bag in bags]
    guesses, log_odds = map(np.concatenate, zip(*both, strict=True))
    return float(np.quantile(guesses, np.mean(log_odds <= 0)))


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
