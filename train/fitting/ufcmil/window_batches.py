"""Batches of windows for the context blocks, so that a step costs the same for any slide."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from napari_ufcmil.networks.layers.attention import Windows
from napari_ufcmil.networks.layers.tnam import neighbour_mean
from napari_ufcmil.networks.layers.uncertainty_mask import ParentTokens

_PATCHES_PER_STEP, _MOST_WINDOWS = 1024, 32
_TINY = 1e-12


class LevelExample(NamedTuple):
    """One level of one slide: its patches' `[N, C]` scores and `[N, C]` soft labels.

    `above` has the coarser level's tokens and mask, and `parent` indexes them.
    """

    scores: Tensor
    targets: Tensor
    above: ParentTokens | None
    neighbours: Tensor
    windows: Windows
    parent: Tensor

    def parents(self, rows: Tensor | slice = slice(None)) -> ParentTokens | None:
        return self.above and self.above.select(self.parent[rows])


class WindowBatch(NamedTuple):
    """W windows, concatenated. `slides`, `[W]`, has the example that each was drawn from.

    `weights`, `[N]`, are importance weights, and 0 for a patch with a neighbour outside its window.
    """

    scores: Tensor
    targets: Tensor
    neighbours: Tensor
    weights: Tensor
    parents: ParentTokens | None
    windows: Windows
    slides: np.ndarray

    def with_noise(self, single: float, clumped: float) -> "WindowBatch":
        """Add Gaussian noise of two scales to the log-odds: independent, and correlated."""
        own, shared = torch.randn(2, len(self.scores))
        shared = neighbour_mean(neighbour_mean(shared, self.neighbours), self.neighbours)
        noise = single * own + clumped * shared
        return self._replace(scores=self.scores + pad(noise[:, None], (1, 0)))


class _Window(NamedTuple):
    """One window's patches. `neighbours` index them, and those that are `whole` lack none."""

    scores: Tensor
    targets: Tensor
    neighbours: Tensor
    whole: Tensor
    parents: ParentTokens | None


def draw_batches(
    examples: Sequence[LevelExample], steps: int, random: np.random.Generator
) -> Iterator[WindowBatch]:
    """Yield `steps` batches. Windows are drawn equally by size, by loss and by lesion."""
    layouts = [each.windows for each in examples]
    sums = torch.cat(list(map(_window_sums, examples))).double().numpy()
    odds = (sums / (sums.sum(0) + _TINY)).sum(1)
    odds /= odds.sum()
    sizes = np.concatenate([each.present.sum(1) for each in layouts])
    places = [(n, w) for n, each in enumerate(layouts) for w in range(len(each.members))]
    count = min(int(np.ceil(_PATCHES_PER_STEP / (odds @ sizes))), _MOST_WINDOWS, len(odds))
    window = cache(lambda n, w: _window(examples[n], w))
    for drawn in random.choice(len(odds), (steps, count), p=odds):
        chosen = [places[n] for n in drawn]
        weights = 1 / (odds[drawn] * count * sums[:, 0].sum())
        yield _batch([window(*each) for each in chosen], np.array(chosen)[:, 0], weights)


def _window_sums(example: LevelExample) -> Tensor:
    """`[W, 3]`: each window's known patches, the log loss of their own scores, and its lesion."""
    targets, windows = example.targets, example.windows
    loss = -(targets * example.scores.log_softmax(1)).sum(1)
    values = torch.stack([targets.sum(1), loss, targets[:, 1:].sum(1)], 1)
    return (windows.gather(values) * windows.present[..., None]).sum(1)


def _window(example: LevelExample, number: int) -> _Window:
    own = example.windows.members[number, example.windows.present[number]]
    around = example.neighbours[own].long()
    at = torch.searchsorted(own, around).clamp(max=len(own) - 1)
    inside = own[at] == around
    labelled = (example.scores[own], example.targets[own])
    whole = (inside | (around < 0)).all(1)
    return _Window(*labelled, torch.where(inside, at, -1), whole, example.parents(own))


def _batch(windows: Sequence[_Window], slides: np.ndarray, weights: np.ndarray) -> WindowBatch:
    *parts, parents = zip(*windows, strict=True)
    scores, targets, within, whole = map(torch.cat, parts)
    sizes = torch.tensor([len(each.scores) for each in windows])
    ids = torch.arange(len(windows)).repeat_interleave(sizes)
    neighbours = torch.where(within >= 0, within + (sizes.cumsum(0) - sizes)[ids, None], -1)
    by_patch = torch.from_numpy(weights).float()[ids] * whole
    above = parents[0] and ParentTokens(*map(torch.cat, zip(*parents, strict=True)))
    return WindowBatch(scores, targets, neighbours, by_patch, above, Windows.of(ids), slides)
