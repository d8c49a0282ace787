"""Importance sampling of training patches, so that a step costs the same for slides of any size."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from ...cohort.lesion_grid import PatchShares
from .slides import FeatureLoader, TrainingSlide

# For each slide, `[2, N]`: the weight of drawing each patch as the slide's class, and as clean.
SamplingWeights = list[np.ndarray]

BATCH = 176
_CLEAN_FROM_NEGATIVE = 0.4
# The few clean patches of a slide that is nearly all lesion must not weigh as much as its lesion.
_LEAST_CLEAN_SHARE = 0.1
_TINY = 1e-12


def draw_patches(
    loader: FeatureLoader,
    slides: Sequence[TrainingSlide],
    level: int,
    weights: SamplingWeights,
    size: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw `size` patches of a level. Return their `[size, D]` features, labels and folds."""
    totals = np.array([each.sum() for each in weights])
    counts = random.multinomial(size, totals / totals.sum())
    negative, features, labels = loader.network.negative, [], []
    for (slide, bag), odds, count in zip(loader.each(slides), weights, counts, strict=True):
        if count:
            drawn = random.choice(odds.size, count, p=odds.ravel() / odds.sum())
            as_clean, patches = np.divmod(drawn, odds.shape[1])
            features.append(bag.features[level][patches])
            labels.append(np.where(as_clean, negative or 0, slide.label))
    folds = np.repeat([slide.fold for slide in slides], counts)
    return np.concatenate(features), np.concatenate(labels), folds


def lesion_sampling_weights(
    slides: Sequence[TrainingSlide],
    shares: Sequence[PatchShares],
    negative: int,
    evidence: Sequence[np.ndarray] | None = None,
) -> SamplingWeights:
    """Weigh the patches so that half of the draws are lesion and half are clean.

    A slide's draws of lesion grow with the square root of its lesion. A positive slide gives clean
    patches in proportion to those, so that its stain predicts nothing. Given each slide's `[N]`
    log-odds as `evidence`, half of the clean draws go to hard negatives.
    """
    lesion, clean = [], []
    for slide, (on_lesion, on_clean) in zip(slides, shares, strict=True):
        weight = np.sqrt(on_lesion.sum(dtype=np.float64))
        lesion.append(on_lesion / max(weight, _TINY))
        clean_share = max(on_clean.mean(), _LEAST_CLEAN_SHARE)
        proportion = 1 if slide.label == negative else weight / clean_share
        clean.append(on_clean * np.float64(proportion / len(on_clean)))
    if evidence:
        pairs = list(zip(clean, map(expit, evidence), strict=True))
        mean_probability = sum(w @ p for w, p in pairs) / _total(clean) + _TINY
        clean = [w * (1 + p / mean_probability) for w, p in pairs]
    is_negative = [slide.label == negative for slide in slides]
    scale = {
        side: share / _total([w for w, own in zip(clean, is_negative, strict=True) if own == side])
        for side, share in ((True, _CLEAN_FROM_NEGATIVE), (False, 1 - _CLEAN_FROM_NEGATIVE))
    }
    all_lesion = _total(lesion)
    return [
        np.stack([on_lesion / all_lesion, on_clean * scale[side]])
        for on_lesion, on_clean, side in zip(lesion, clean, is_negative, strict=True)
    ]


def slide_label_weights(
    slides: Sequence[TrainingSlide], n: int, class_weights: np.ndarray | None
) -> SamplingWeights:
    """Weigh level `n`'s patches when each takes its slide's class, as in subtyping.

    Slides weigh alike, apart from `class_weights`. Annotated lesion gets half of a slide's weight.
    """
    weights = []
    for slide in slides:
        own = np.ones(len(slide.neighbours[n]))
        if slide.annotated and (lesion := slide.annotated[n].lesion).any():
            own += lesion / lesion.mean()
        weight = 1 if class_weights is None else class_weights[slide.label]
        weights.append(np.stack([weight * own / own.sum(), 0 * own]))
    return weights


def _total(weights: Sequence[np.ndarray]) -> float:
    return max(sum(float(each.sum()) for each in weights), _TINY)
