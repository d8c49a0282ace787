"""Batches for tuning: drawn by class, turned, recoloured, and some at the coarser levels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .examples import Examples

BATCH = 64
_PER_COARSE_LEVEL, _WIDEST_SPAN = 4, 4
_ALIKE_TURNED = 8
# The optical densities of haematoxylin, eosin and what is left (Ruifrok and Johnston, 2001).
_STAINS = torch.tensor([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
# Standard deviations: of each stain's log amount and hue, of the log thickness, of the light.
_AMOUNT, _HUE, _THICKNESS, _LIGHT = 0.15, 0.045, 0.11, 0.03
_SHARPNESS = 0.25


class Batches:
    """A source of batches. `spans` are the coarser levels' sides, in finest patches."""

    def __init__(
        self,
        examples: Examples,
        classes: int,
        spans: Sequence[int],
        random: np.random.Generator,
        device: torch.device,
    ) -> None:
        self._pixels, self._random, self._device = examples.pixels, random, device
        self._by_class = [np.flatnonzero(examples.labels == label) for label in range(classes)]
        self._spans = sorted(span for span in spans if span <= _WIDEST_SPAN)
        self.levels = 1 + len(self._spans)

    def draw(self, side_px: int) -> tuple[Tensor, Tensor, Tensor]:
        """`[B, side, side, 3]` pixels from 0 to 255; `[B, C]` shares of each class; `[B]` levels.

        Level 0 is the finest here. A coarser patch is laid together from reduced finest ones.
        """
        classes, fine = len(self._by_class), BATCH - _PER_COARSE_LEVEL * len(self._spans)
        labels = self._random.integers(classes, size=fine)
        images, shares = [self._patches(labels, side_px)], [np.eye(classes)[labels]]
        for span in self._spans:
            mixtures = self._random.dirichlet([0.3] * classes, _PER_COARSE_LEVEL)
            labels = np.array([self._random.choice(classes, span**2, p=p) for p in mixtures])
            images.append(_reduced(self._patches(labels.ravel(), side_px), span))
            shares.append(np.eye(classes)[labels].mean(1))
        levels = np.repeat(range(self.levels), list(map(len, shares)))
        targets = (torch.from_numpy(np.concatenate(shares)).float(), torch.from_numpy(levels))
        pixels = _restained(_refocused(torch.cat(images)))
        return pixels, targets[0].to(self._device), targets[1].to(self._device)

    def _patches(self, labels: np.ndarray, side_px: int) -> Tensor:
        """Random patches of these classes, each cut to the size somewhere, and turned."""
        sizes = np.array(list(map(len, self._by_class)))[labels]
        places = zip(labels, self._random.integers(sizes), strict=True)
        indices = [self._by_class[label][place] for label, place in places]
        parts = []
        for part in torch.from_numpy(self._pixels[indices]).to(self._device).split(_ALIKE_TURNED):
            top, left = self._random.integers(part.shape[1] - side_px + 1, size=2)
            *flips, across = self._random.integers(2, size=3)
            cut = part[:, top : top + side_px, left : left + side_px]
            cut = cut.flip([axis for axis, flip in enumerate(flips, 1) if flip])
            parts.append(cut.transpose(1, 2) if across else cut)
        return torch.cat(parts).float()


def _reduced(patches: Tensor, span: int) -> Tensor:
    """`[N span², side, side, 3]` to `[N, side, side, 3]`."""
    side = patches.shape[1]
    grids = patches.view(-1, span, span, side, side, 3).transpose(2, 3)
    whole = grids.reshape(-1, span * side, span * side, 3).permute(0, 3, 1, 2)
    return functional.avg_pool2d(whole, span).permute(0, 2, 3, 1)


def _refocused(pixels: Tensor) -> Tensor:
    """Soften or sharpen each image a little, as scanners and resampling do."""
    around = pixels[:, :-2, 1:-1] + pixels[:, 2:, 1:-1] + pixels[:, 1:-1, :-2] + pixels[:, 1:-1, 2:]
    pixels[:, 1:-1, 1:-1].lerp_(around.div_(4), _noise(pixels, _SHARPNESS, 1, 1, 1).clamp(max=0.8))
    return pixels.clamp_(0, 255)


def _restained(pixels: Tensor) -> Tensor:
    """Give each image stains of another amount and hue, and another light."""
    stains = _STAINS.to(pixels.device)
    others = _noise(pixels, _AMOUNT, 3, 1).exp() * (stains + _noise(pixels, _HUE, 3, 3))
    mixing = _STAINS.inverse().to(pixels.device) @ others * _noise(pixels, _THICKNESS, 1, 1).exp()
    light = _noise(pixels, _LIGHT, 1, 3) + _noise(pixels, _LIGHT, 1, 1)
    passed = pixels.add_(1).div_(256).log_().reshape(len(pixels), -1, 3)
    return light.baddbmm(passed, mixing).exp_().mul_(256).sub_(1).clamp_(0, 255).view(pixels.shape)


def _noise(pixels: Tensor, spread: float, *shape: int) -> Tensor:
    return (spread * torch.randn(len(pixels), *shape)).to(pixels.device)
