"""A linear score for lesion, in closed form, for the first round to learn from.

Where lesions are small, slides differ far more by stain than by lesion, and gradient descent from
slide labels follows the stain. So this is Fisher's discriminant, in which the directions along
which negative slides differ from each other count as a hundred times noisier than they are.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from napari_ufcmil.features.bag import Bag
from napari_ufcmil.networks.layers.tnam import ring_mean
from napari_ufcmil.networks.rows import BLOCK, Rows, row_by_row

from .slides import Reader, Slide

_BETWEEN_SLIDES, _RIDGE = 100.0, 1.0
_ROUNDS = 3
_SAMPLED_PATCHES = 10_000
_OWN_SHARE = 0.2
# Beyond so many standard deviations patches weigh alike, so that one outlier is not a whole lesion.
_CLEARLY_HIGH = 4.0
_TINY = 1e-6


def smoothed(evidence: Tensor, neighbours: Tensor) -> Tensor:
    return _OWN_SHARE * evidence + (1 - _OWN_SHARE) * ring_mean(evidence, neighbours)


@torch.no_grad()
def first_guess(
    reader: Reader, slides: Sequence[Slide], negative: int, classes: int
) -> list[Tensor]:
    """Each slide's `[N, C]` finest scores: each class against the negative one, which scores 0.

    The first direction is between the slides' means. Each later one is between their most
    suspicious neighbourhoods, so that look-alikes, which negative slides have too, cancel out.
    """
    labels = torch.tensor([slide.label for slide in slides])
    means, noise = _moments(reader, slides, labels == negative)
    centres = means[:, None].expand(-1, classes, -1)
    for remaining in reversed(range(_ROUNDS + 1)):
        contrasts = [
            centres[labels == c, c].mean(0) - centres[labels == negative, c].mean(0)
            for c in range(classes)
        ]
        directions = torch.linalg.solve(noise, torch.stack(contrasts, 1).nan_to_num().double())
        scores = [_scores(_finest(reader, b), directions.float()) for _, b in reader.each(slides)]
        if remaining:
            centres = _suspicious_centres(reader, slides, scores, negative)
    return scores


def _finest(reader: Reader, bag: Bag) -> Rows:
    return reader.rows(-1, bag.features[-1])


def _scores(rows: Rows, directions: Tensor) -> Tensor:
    return row_by_row(lambda block: block @ directions.to(block.device), rows).cpu()


def _weighted_means(rows: Rows, weights: Tensor) -> Tensor:
    """The `[C, D]` means of the features, under `[N, C]` weights."""
    blocks = (
        (weights[at : at + BLOCK], rows[at : at + BLOCK]) for at in range(0, len(rows), BLOCK)
    )
    return torch.stack([(w.to(x.device).T @ x).cpu() for w, x in blocks]).sum(0)


def _moments(reader: Reader, slides: Sequence[Slide], negative: Tensor) -> tuple[Tensor, Tensor]:
    """Each slide's mean feature, and the covariance that stands for noise."""
    means, samples = [], []
    for _, bag in reader.each(slides):
        rows = _finest(reader, bag)
        means.append(_weighted_means(rows, torch.full((len(rows), 1), 1 / len(rows)))[0])
        step = int(np.ceil(len(rows) * len(slides) / _SAMPLED_PATCHES))
        samples.append(rows[::step].cpu() - means[-1])
    within, between = torch.cat(samples), torch.stack(means)[negative]
    between = between - between.mean(0)
    noise = within.T @ within / len(within) + _BETWEEN_SLIDES * between.T @ between / len(between)
    return torch.stack(means), noise.double() + _RIDGE * torch.eye(len(noise))


def _suspicious_centres(
    reader: Reader, slides: Sequence[Slide], scores: Sequence[Tensor], negative: int
) -> Tensor:
    """`[slides, C, D]`: the mean feature where each class scores high, or of what is annotated."""
    relative = [
        smoothed(own - own.mean(0), slide.neighbours[-1])
        for slide, own in zip(slides, scores, strict=True)
    ]
    clean = torch.cat([z for s, z in zip(slides, relative, strict=True) if s.label == negative])
    spread, centres = clean.square().mean(0).sqrt() + _TINY, []
    for (slide, bag), z in zip(reader.each(slides), relative, strict=True):
        weights = (z / spread).clamp(max=_CLEARLY_HIGH).softmax(0)
        if slide.annotated and (lesion := slide.annotated[-1].lesion).any():
            weights[:, slide.label] = torch.from_numpy(lesion / lesion.sum())
        centres.append(_weighted_means(_finest(reader, bag), weights))
    return torch.stack(centres)
