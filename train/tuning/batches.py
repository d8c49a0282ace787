"""Balanced sampling of views into batches, with hard-negative mining."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_ufcmil.base.device import on_one_core
from napari_ufcmil.base.settings import Classes, Tiling

from .augmentation import augmented, cropped
from .views import NO_PATIENT, UNFAMILIAR, TuningView

BATCH = 64
_FINEST_SHARE = 0.7
# Weights of a folder's patches and of the coarser views tiled from them; a slide's have 1.
_FOLDER_WEIGHT, _TILED_WEIGHT = 1.35, 0.45
# A lesion class has weight 1. Slides hold far more kinds of clean tissue than of lesion.
_CLEAN_WEIGHT, _UNFAMILIAR_WEIGHT = 1.6, 0.5
# A clean view that was last taken for lesion is drawn so many times more often.
_HARD_WEIGHT = 40.0
_INLAID_SHARE, _INLAY_RADII = 0.3, (0.6, 1.4)  # in finest patches

# A crop whose random numbers are drawn, and whose pixels are not yet decoded.
_LazyCrop = Callable[[], Tensor]


class ViewBatch(NamedTuple):
    """`pixels` is `[B, side, side, 3]`, from 0 to 255. `rows` index the views that were drawn."""

    pixels: Tensor
    labels: Tensor
    levels: Tensor
    rows: Tensor


class ViewSampler:
    """Draws augmented batches, balanced over levels, classes, sources and patients."""

    def __init__(
        self,
        views: Sequence[TuningView],
        classes: Classes,
        tiling: Tiling,
        random: np.random.Generator,
        device: torch.device,
    ) -> None:
        self._views, self._negative, self._tiling = views, classes.negative, tiling
        self._random, self._device = random, device
        self._labels, self._levels, patients = np.array([view[1:] for view in views]).T
        kinds = np.stack([self._levels, patients == NO_PATIENT, self._labels], 1)
        kinds, self._kind = np.unique(kinds, axis=0, return_inverse=True)
        self._shares = self._shares_of(*kinds.T)
        # A patient with four times the views of a kind gives twice the draws.
        _, group, sizes = np.unique(
            np.stack([self._kind, patients]), axis=1, return_inverse=True, return_counts=True
        )
        self._patient_weights = sizes[group] ** -0.5
        self._clean = [
            np.flatnonzero((self._levels == level) & (self._labels == classes.negative))
            for level in range(len(tiling.mpps))
        ]
        self.mine_hard_negatives(np.zeros(len(views)))

    def mine_hard_negatives(self, lesion: np.ndarray) -> None:
        """Favour the clean views that look like lesion, given each view's probability of it."""
        hardness = _HARD_WEIGHT * lesion**2 * (self._labels == self._negative)
        weights = self._patient_weights * (1 + hardness)
        weights *= (self._shares / np.bincount(self._kind, weights))[self._kind]
        self._cumulative = np.cumsum(weights) / weights.sum()

    def draw(self, sides_px: Sequence[int], threads: int) -> Generator[ViewBatch, None, None]:
        """Yield a batch of crops for each of these widths.

        So many `threads` decode them ahead, or none. The batches do not depend on that.
        """
        drawn, crops = zip(*map(self._plan_batch, sides_px), strict=True)
        stacks = _stacked_ahead(crops, threads) if threads else map(_stacked, crops)
        for rows, images in zip(drawn, stacks, strict=True):
            parts = (self._labels[rows], self._levels[rows], rows)
            pixels = augmented(images.to(self._device)).permute(0, 2, 3, 1)
            yield ViewBatch(pixels, *(torch.from_numpy(each).to(self._device) for each in parts))

    def _shares_of(
        self, levels: np.ndarray, from_folder: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """The share of the draws for each combination of level, source and class."""
        finest = levels == len(self._tiling.mpps) - 1
        weights = np.where(from_folder, np.where(finest, _FOLDER_WEIGHT, _TILED_WEIGHT), 1.0)
        weights[(labels == self._negative) & (from_folder == 0)] = _CLEAN_WEIGHT
        weights[labels == UNFAMILIAR] = _UNFAMILIAR_WEIGHT
        of_level = np.where(finest, _FINEST_SHARE, (1 - _FINEST_SHARE) / max(levels.max(), 1))
        return of_level * weights / np.bincount(levels, weights)[levels]

    def _plan_batch(self, side_px: int) -> tuple[np.ndarray, list[_LazyCrop]]:
        rows = np.searchsorted(self._cumulative[:-1], self._random.random(BATCH))
        return rows, [self._plan_view(self._views[row], side_px) for row in rows]

    def _plan_view(self, view: TuningView, side_px: int) -> _LazyCrop:
        """Crop a view. Some coarse ones are pasted into clean tissue, like a small deposit.

        Clean views are pasted too, so that the seam predicts nothing.
        """
        random, patch_px, span = self._random, self._tiling.patch_px, self._tiling.span(view.level)
        own, clean = self._plan_crop(view, side_px), self._clean[view.level]
        if span == 1 or not clean.size or random.random() > _INLAID_SHARE:
            return own
        around = self._plan_crop(self._views[random.choice(clean)], side_px)
        radius = np.float32(random.uniform(*_INLAY_RADII))

        def inlaid() -> Tensor:
            steps = (np.arange(side_px, dtype=np.float32) - side_px / 2) * span / patch_px
            inside = np.clip(4 * (radius - np.hypot(steps, steps[:, None])) + 0.5, 0, 1)
            return around().float().lerp_(own().float(), torch.from_numpy(inside)).byte()

        return inlaid

    def _plan_crop(self, view: TuningView, side_px: int) -> _LazyCrop:
        draws = self._random.random(3).tolist()
        return lambda: cropped(view.pixels, side_px, self._tiling.patch_px, draws)


def _stacked(crops: Sequence[_LazyCrop]) -> Tensor:
    return torch.stack([crop() for crop in crops])


def _stacked_ahead(batches: Iterable[Sequence[_LazyCrop]], threads: int) -> Iterator[Tensor]:
    """Yield each batch in turn, while so many threads decode those that follow it."""
    with on_one_core(), ThreadPoolExecutor(threads, "ufcmil-views") as pool:
        pending: deque[Future[Tensor]] = deque()
        for crops in batches:
            pending.append(pool.submit(_stacked, crops))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
