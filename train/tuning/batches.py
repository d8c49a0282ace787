"""Balanced sampling of views into batches, with hard-negative mining."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_ufcmil.base.settings import Classes, Tiling

from .augmentation import augmented, random_crop
from .views import NO_PATIENT, UNFAMILIAR, TuningView

BATCH = 64
_FINEST_SHARE = 0.7
# Weights of a folder's patches and of the coarser views tiled from them; a slide's have 1.
_FOLDER_WEIGHT, _TILED_WEIGHT = 0.9, 0.3
# A lesion class has weight 1. Slides hold far more kinds of clean tissue than of lesion.
_CLEAN_WEIGHT, _UNFAMILIAR_WEIGHT = 1.6, 0.5
# A clean view that was last taken for lesion is drawn so many times more often.
_HARD_WEIGHT = 40.0
_INLAID_SHARE, _INLAY_RADII = 0.3, (0.6, 1.4)  # in finest patches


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

    def draw(self, side_px: int) -> ViewBatch:
        """Draw one batch of crops that are `side_px` wide."""
        rows = np.searchsorted(self._cumulative[:-1], self._random.random(BATCH))
        images = torch.stack([self._crop(self._views[row], side_px) for row in rows])
        parts = (self._labels[rows], self._levels[rows], rows)
        pixels = augmented(images.to(self._device)).permute(0, 2, 3, 1)
        return ViewBatch(pixels, *(torch.from_numpy(each).to(self._device) for each in parts))

    def _shares_of(
        self, levels: np.ndarray, from_folder: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """The share of the draws for each combination of level, source and class."""
        finest = levels == len(self._tiling.mpps) - 1
        weights = np.where(from_folder, np.where(finest, _FOLDER_WEIGHT, _TILED_WEIGHT) * 1.5, 1.0)
        weights[(labels == self._negative) & (from_folder == 0)] = _CLEAN_WEIGHT
        weights[labels == UNFAMILIAR] = _UNFAMILIAR_WEIGHT
        of_level = np.where(finest, _FINEST_SHARE, (1 - _FINEST_SHARE) / max(levels.max(), 1))
        return of_level * weights / np.bincount(levels, weights)[levels]

    def _crop(self, view: TuningView, side_px: int) -> Tensor:
        """Crop a view. Some coarse ones are pasted into clean tissue, like a small deposit.

        Clean views are pasted too, so that the seam predicts nothing.
        """
        random, patch_px, span = self._random, self._tiling.patch_px, self._tiling.span(view.level)
        own, clean = random_crop(view.pixels, side_px, patch_px, random), self._clean[view.level]
        if span == 1 or not clean.size or random.random() > _INLAID_SHARE:
            return own
        around = random_crop(self._views[random.choice(clean)].pixels, side_px, patch_px, random)
        steps = (np.arange(side_px, dtype=np.float32) - side_px / 2) * span / patch_px
        radius = np.float32(random.uniform(*_INLAY_RADII))
        inside = np.clip(4 * (radius - np.hypot(steps, steps[:, None])) + 0.5, 0, 1)
        return around.float().lerp_(own.float(), torch.from_numpy(inside)).byte()
