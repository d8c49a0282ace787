"""Each finest patch's probability of lesion, estimated from slide labels alone."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from napari_ufcmil.networks.layers.tnam import ring_mean
from napari_ufcmil.networks.ufcmil.levelling import Levelling

from .first_guess import smoothed
from .readout import fit_levelling
from .slides import Slide, labels_of
from .two_groups import clarity, clean_share, excess, focality, without_halo

# A neighbour speaks for a focus only with log-odds in this range, and then with this weight.
_SUSPICIOUS, _FOCAL_WEIGHT = (0.5, 4.0), 6.0
_EXTENSIVE_WEIGHT, _ROUNDS = 2.0, 2


def clarity_of(evidence: Sequence[Tensor], is_positive: np.ndarray) -> float:
    """How far the slides' `[N]` log-odds set lesion apart by themselves, from 0 to 1."""
    sides = (list(compress(evidence, side)) for side in (~is_positive, is_positive))
    return clarity(*(torch.cat(side).numpy() for side in sides))


def estimated_lesion(
    evidence: Sequence[Tensor], slides: Sequence[Slide], negative: int
) -> list[np.ndarray]:
    """Estimate it from each slide's `[N]` held-out log-odds."""
    sizes, is_positive = list(map(len, evidence)), labels_of(slides) != negative
    neighbours, levelling = [slide.neighbours[-1] for slide in slides], Levelling()
    in_windows = [(each, slide.windows(-1)) for each, slide in zip(evidence, slides, strict=True)]
    positive = np.repeat(is_positive, sizes)

    def sides(scores: Sequence[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        joined = torch.cat(list(scores)).numpy()
        return joined[~positive], joined[positive]

    clear = clarity_of(evidence, is_positive)
    focal = max(focality(clean_share(*sides(list(map(smoothed, evidence, neighbours))))), clear)
    fit_levelling(levelling, compress(in_windows, ~is_positive), focal)
    own = [each - levelling(each, windows) for each, windows in in_windows]
    lent = [
        focal * (1 - clear) * _support(each, around)
        + (1 - focal) * _EXTENSIVE_WEIGHT * ring_mean(each, around)
        for each, around in zip(own, neighbours, strict=True)
    ]
    on_clean, on_positive = sides(list(map(torch.add, own, lent)))
    line, lesion = excess(on_clean, on_positive), np.zeros(len(positive))
    # Beside extensive lesions, clean tissue scores higher than on negative slides and mistakes
    # come in clumps. The mixture lacks both, and the lower figure of any slide is nearer the truth.
    lesion[positive] = line.probability(on_positive)
    if focal:
        mixed = without_halo(*sides(own), sides(lent)[1], line.on_positive_slide(on_positive))
        lesion[positive] += focal * (mixed - lesion[positive])
    return np.split(lesion, np.cumsum(sizes)[:-1])


def _support(evidence: Tensor, neighbours: Tensor) -> Tensor:
    """What suspicious neighbours lend. Clean ones take nothing from a focus of one patch."""
    lent, (low, high) = torch.zeros_like(evidence), _SUSPICIOUS
    for _ in range(_ROUNDS):
        lent = _FOCAL_WEIGHT * ring_mean((evidence + lent).clamp(low, high) - low, neighbours)
    return lent
