"""The windows that a level's context learns from. A step costs the same for any slide's size."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from napari_ufcmil.networks.layers.attention import Windows
from napari_ufcmil.networks.layers.tnam import ring_mean
from napari_ufcmil.networks.ufcmil.context import Parents

_PATCHES_PER_STEP, _MOST_WINDOWS = 1024, 32
_TINY = 1e-12


class Example(NamedTuple):
    """One level of a slide: its patches' `[N, C]` own scores, and `[N, C]` soft counts to learn.

    `above` has the coarser level's tokens and mask, and `parent` indexes them.
    """

    scores: Tensor
    targets: Tensor
    above: Parents | None
    neighbours: Tensor
    windows: Windows
    parent: Tensor

    def parents(self, rows: Tensor | slice = slice(None)) -> Parents | None:
        return self.above and self.above.rows(self.parent[rows])


class Batch(NamedTuple):
    """Some windows, side by side. `slides`, `[W]`, has the example that each was drawn from.

    `weights`, `[N]`, undo the drawing's bias, and are 0 for a patch that has lost a neighbour.
    """

    scores: Tensor
    targets: Tensor
    neighbours: Tensor
    weights: Tensor
    parents: Parents | None
    windows: Windows
    slides: np.ndarray

    def noisier(self, single: float, clumped: float) -> "Batch":
        """Add errors of these sizes to the log-odds of lesion: to single patches, and in clumps."""
        own, shared = torch.randn(2, len(self.scores))
        shared = ring_mean(ring_mean(shared, self.neighbours), self.neighbours)
        errors = single * own + clumped * shared
        return self._replace(scores=self.scores + pad(errors[:, None], (1, 0)))


def draw_batches(
    examples: Sequence[Example], steps: int, random: np.random.Generator
) -> Iterator[Batch]:
    """Draw a third of the windows by their size, a third by their errors and a third by lesion."""
    layouts = [each.windows for each in examples]
    sums = torch.cat(list(map(_window_sums, examples))).double().numpy()
    odds = (sums / (sums.sum(0) + _TINY)).sum(1)
    odds /= odds.sum()
    sizes = np.concatenate([each.present.sum(1) for each in layouts])
    places = [(n, w) for n, each in enumerate(layouts) for w in range(len(each.members))]
    count = min(int(np.ceil(_PATCHES_PER_STEP / (odds @ sizes))), _MOST_WINDOWS, len(odds))
    for drawn in random.choice(len(odds), (steps, count), p=odds):
        chosen = [places[n] for n in drawn]
        rows = [layouts[n].members[w, layouts[n].present[w]] for n, w in chosen]
        weights = 1 / (odds[drawn] * count * sums[:, 0].sum())
        yield _batch(examples, np.array(chosen)[:, 0], rows, weights)


def _window_sums(example: Example) -> Tensor:
    """`[W, 3]`: each window's known patches, the log loss of their own scores, and its lesion."""
    targets, windows = example.targets, example.windows
    loss = -(targets * example.scores.log_softmax(1)).sum(1)
    values = torch.stack([targets.sum(1), loss, targets[:, 1:].sum(1)], 1)
    return (windows.gathered(values) * windows.present[..., None]).sum(1)


def _batch(
    examples: Sequence[Example], slides: np.ndarray, rows: Sequence[Tensor], weights: np.ndarray
) -> Batch:
    parts, parents, start = [], [], 0
    for n, own, weight in zip(slides, rows, weights, strict=True):
        example = examples[n]
        around = example.neighbours[own].long()
        at = torch.searchsorted(own, around).clamp(max=len(own) - 1)
        inside = own[at] == around
        whole = (inside | (around < 0)).all(1)
        neighbours = torch.where(inside, start + at, -1)
        parts.append((example.scores[own], example.targets[own], neighbours, float(weight) * whole))
        parents.append(example.parents(own))
        start += len(own)
    scores, targets, neighbours, by_patch = map(torch.cat, zip(*parts, strict=True))
    above = parents[0] and Parents(*map(torch.cat, zip(*parents, strict=True)))
    ids = torch.arange(len(rows)).repeat_interleave(torch.tensor([len(own) for own in rows]))
    return Batch(scores, targets, neighbours, by_patch, above, Windows.of(ids), slides)
