"""Labels for the finest patches: from annotations, or estimated from the slides' labels."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from napari_ufcmil.networks.layers.tnam import neighbour_mean
from napari_ufcmil.networks.ufcmil.stain_offset import StainOffset

from ...cohort.lesion_grid import PatchShares
from .discriminant import neighbour_smoothed
from .mixture import clean_share, fit_mixture, focality, refine_near_lesions, separability
from .readout import fit_stain_offset
from .slides import TrainingSlide, labels_of

# A neighbour supports a focus only with log-odds in this range, and then with this weight.
_SUSPICIOUS, _FOCAL_WEIGHT = (0.5, 4.0), 6.0
_EXTENSIVE_WEIGHT, _ROUNDS = 2.0, 2


def pseudo_label_shares(
    slides: Sequence[TrainingSlide], logits: Sequence[Tensor], negative: int
) -> list[PatchShares]:
    """Each slide's soft patch labels for a round of self-training, from `[N, C]` logits.

    Known labels are kept. The others come from a mixture that is fitted to the scores.
    """
    shares = {slide: known for slide in slides if (known := known_shares(slide, negative))}
    for label in sorted({slide.label for slide in slides if slide not in shares}):
        own = {
            slide: each[:, label] - each[:, negative]
            for slide, each in zip(slides, logits, strict=True)
            if slide.label in (label, negative)
        }
        for slide, lesion in _pseudo_labels(own, negative).items():
            # Squared, so that the many unlikely patches do not outweigh the few likely ones.
            shares.setdefault(slide, PatchShares(lesion**2, 1 - lesion))
    return [shares[slide] for slide in slides]


def _pseudo_labels(
    evidence: dict[TrainingSlide, Tensor], negative: int
) -> dict[TrainingSlide, np.ndarray]:
    """Estimate the lesion probabilities on the positive slides, which are of one class."""
    clean, positive = ([s for s in evidence if (s.label == negative) == n] for n in (True, False))

    def by_slide_label(scores: dict[TrainingSlide, Tensor], offset: float = 0) -> list[np.ndarray]:
        centred = {slide: z - offset * z.median() for slide, z in scores.items()}
        return [torch.cat([centred[slide] for slide in side]).numpy() for side in (clean, positive)]

    separable = separability(*by_slide_label(evidence))
    scores = {
        s: neighbour_smoothed(e, s.neighbours[-1]).lerp(e, separable) for s, e in evidence.items()
    }
    # A slide's median is its stain only where most of the slide is clean.
    on_clean, on_positive = by_slide_label(scores, focality(clean_share(*by_slide_label(scores))))
    lesion = fit_mixture(on_clean, on_positive).probability(on_positive)
    ends = np.cumsum([len(evidence[slide]) for slide in positive])
    return dict(zip(positive, np.split(lesion, ends[:-1]), strict=True))


def known_shares(slide: TrainingSlide, negative: int) -> PatchShares | None:
    """The finest patches' labels on a negative or annotated slide; None on any other.

    Each share is 1 or 0. A patch on an outline's rim is neither lesion nor clean.
    """
    if slide.label == negative:
        return PatchShares(np.zeros(len(slide.neighbours[-1])), np.ones(len(slide.neighbours[-1])))
    if not slide.annotated:
        return None
    shares = slide.annotated[-1]
    # A focus that fills a quarter of no patch must still give a label.
    lesion = shares.is_lesion if shares.is_lesion.any() else shares.lesion > 0
    return PatchShares(1.0 * lesion, 1.0 * shares.is_clean)


def separability_of(evidence: Sequence[Tensor], is_positive: np.ndarray) -> float:
    """The `separability` of the slides' `[N]` log-odds, given which slides are positive."""
    by_slide_label = (list(compress(evidence, side)) for side in (~is_positive, is_positive))
    return separability(*(torch.cat(side).numpy() for side in by_slide_label))


def estimated_lesion(
    evidence: Sequence[Tensor], slides: Sequence[TrainingSlide], negative: int
) -> list[np.ndarray]:
    """Each slide's final `[N]` lesion probabilities, from its out-of-fold log-odds.

    The stain offset is removed, the neighbours' evidence is added, and a mixture is fitted.
    """
    sizes, is_positive = list(map(len, evidence)), labels_of(slides) != negative
    neighbours, offset = [slide.neighbours[-1] for slide in slides], StainOffset()
    in_windows = [(each, slide.windows(-1)) for each, slide in zip(evidence, slides, strict=True)]
    positive = np.repeat(is_positive, sizes)

    def by_slide_label(scores: Sequence[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        joined = torch.cat(list(scores)).numpy()
        return joined[~positive], joined[positive]

    separable = separability_of(evidence, is_positive)
    smoothed = list(map(neighbour_smoothed, evidence, neighbours))
    focal = max(focality(clean_share(*by_slide_label(smoothed))), separable)
    fit_stain_offset(offset, compress(in_windows, ~is_positive), focal)
    own = [each - offset(each, windows) for each, windows in in_windows]
    from_neighbours = [
        focal * (1 - separable) * _support(each, around)
        + (1 - focal) * _EXTENSIVE_WEIGHT * neighbour_mean(each, around)
        for each, around in zip(own, neighbours, strict=True)
    ]
    on_clean, on_positive = by_slide_label(list(map(torch.add, own, from_neighbours)))
    mixture, lesion = fit_mixture(on_clean, on_positive), np.zeros(len(positive))
    # Beside extensive lesions, clean tissue scores higher than on negative slides and mistakes
    # come in clumps. The mixture models neither, so the lower probability, which ignores the
    # slide's label, is nearer the truth.
    lesion[positive] = mixture.probability(on_positive)
    if focal:
        mixed = refine_near_lesions(
            *by_slide_label(own),
            by_slide_label(from_neighbours)[1],
            mixture.on_positive_slide(on_positive),
        )
        lesion[positive] += focal * (mixed - lesion[positive])
    return np.split(lesion, np.cumsum(sizes)[:-1])


def _support(evidence: Tensor, neighbours: Tensor) -> Tensor:
    """The log-odds that suspicious neighbours add. Clean neighbours subtract nothing."""
    from_neighbours, (low, high) = torch.zeros_like(evidence), _SUSPICIOUS
    for _ in range(_ROUNDS):
        suspicion = (evidence + from_neighbours).clamp(low, high) - low
        from_neighbours = _FOCAL_WEIGHT * neighbour_mean(suspicion, neighbours)
    return from_neighbours
