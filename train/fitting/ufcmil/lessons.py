"""Which patches a committee is shown, and as what."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from ...cohort.annotations.grid import PatchShares
from .first_guess import smoothed
from .slides import Slide
from .two_groups import clarity, clean_share, excess, focality

# For each slide, `[2, N]`: how often each patch is drawn as the slide's own class, and as clean.
Lessons = list[np.ndarray]

_CLEAN_FROM_NEGATIVE = 0.4
# The few clean patches of a slide that is nearly all lesion must not weigh as much as its lesion.
_LEAST_CLEAN_SHARE = 0.1
_TINY = 1e-12


def guessed_shares(
    slides: Sequence[Slide], logits: Sequence[Tensor], negative: int
) -> list[PatchShares]:
    """The finest patches' shares: as annotated, or by their excess over the negative slides."""
    shares = {slide: known for slide in slides if (known := known_shares(slide, negative))}
    for label in sorted({slide.label for slide in slides if slide not in shares}):
        own = {
            slide: each[:, label] - each[:, negative]
            for slide, each in zip(slides, logits, strict=True)
            if slide.label in (label, negative)
        }
        for slide, lesion in _guessed_lesion(own, negative).items():
            # Squared, so that the many unlikely patches do not outweigh the few likely ones.
            shares.setdefault(slide, PatchShares(lesion**2, 1 - lesion))
    return [shares[slide] for slide in slides]


def _guessed_lesion(evidence: dict[Slide, Tensor], negative: int) -> dict[Slide, np.ndarray]:
    """Guess the lesion of the positive slides, which are all of one class."""
    clean, positive = ([s for s in evidence if (s.label == negative) == n] for n in (True, False))

    def sides(scores: dict[Slide, Tensor], offset: float = 0) -> list[np.ndarray]:
        levelled = {slide: z - offset * z.median() for slide, z in scores.items()}
        return [
            torch.cat([levelled[slide] for slide in side]).numpy() for side in (clean, positive)
        ]

    clear = clarity(*sides(evidence))
    scores = {s: smoothed(e, s.neighbours[-1]).lerp(e, clear) for s, e in evidence.items()}
    # A slide's median is its stain only where most of the slide is clean.
    on_clean, on_positive = sides(scores, focality(clean_share(*sides(scores))))
    lesion = excess(on_clean, on_positive).probability(on_positive)
    ends = np.cumsum([len(evidence[slide]) for slide in positive])
    return dict(zip(positive, np.split(lesion, ends[:-1]), strict=True))


def known_shares(slide: Slide, negative: int) -> PatchShares | None:
    """Which finest patches are lesion and which clean, as 1 or 0. Those at a rim are neither."""
    if slide.label == negative:
        return PatchShares(np.zeros(len(slide.neighbours[-1])), np.ones(len(slide.neighbours[-1])))
    if not slide.annotated:
        return None
    shares = slide.annotated[-1]
    # A focus that fills a quarter of no patch must still teach something.
    lesion = shares.is_lesion if shares.is_lesion.any() else shares.lesion > 0
    return PatchShares(1.0 * lesion, 1.0 * shares.is_clean)


def lesion_against_clean(
    slides: Sequence[Slide],
    shares: Sequence[PatchShares],
    negative: int,
    evidence: Sequence[np.ndarray] | None = None,
) -> Lessons:
    """Weigh the patches for drawing.

    Half of the draws are lesion. A slide with four times the lesion gives twice as many. A positive
    slide gives clean patches in step with its lesion, so that its stain tells nothing. Given their
    `evidence`, half of the clean draws go to those that look like lesion.
    """
    lesion, clean = [], []
    for slide, (on_lesion, on_clean) in zip(slides, shares, strict=True):
        weight = np.sqrt(on_lesion.sum(dtype=np.float64))
        lesion.append(on_lesion / max(weight, _TINY))
        in_step = (
            1 if slide.label == negative else weight / max(on_clean.mean(), _LEAST_CLEAN_SHARE)
        )
        clean.append(on_clean * np.float64(in_step / len(on_clean)))
    if evidence:
        pairs = list(zip(clean, map(expit, evidence), strict=True))
        usual = sum(w @ p for w, p in pairs) / _total(clean) + _TINY
        clean = [w * (1 + p / usual) for w, p in pairs]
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


def slide_labels(slides: Sequence[Slide], n: int, class_weights: np.ndarray | None) -> Lessons:
    """Teach each patch its slide's class. Slides count alike; annotated lesion gets half of one."""
    lessons = []
    for slide in slides:
        own = np.ones(len(slide.neighbours[n]))
        if slide.annotated and (lesion := slide.annotated[n].lesion).any():
            own += lesion / lesion.mean()
        weight = 1 if class_weights is None else class_weights[slide.label]
        lessons.append(np.stack([weight * own / own.sum(), 0 * own]))
    return lessons


def _total(weights: Sequence[np.ndarray]) -> float:
    return max(sum(float(each.sum()) for each in weights), _TINY)
