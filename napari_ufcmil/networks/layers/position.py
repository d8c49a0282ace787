"""The positional encodings that TNAM is compared with.

`patches` is `[N, d]` and `cells` is `[N, 2]`, row and column.
"""

import math

import torch
from torch import Tensor, nn

from ..network import random_parameter

_LEARNED_CELLS = 512


def angles(cells: Tensor, count: int) -> Tensor:
    """`[N, count]`: row and column in turn, at wavelengths from 2π to 10,000 · 2π patches."""
    slots = torch.arange(count, device=cells.device)
    return cells[:, slots % 2] * 10_000.0 ** (-2 * (slots // 2) / count)


def rotated(vectors: Tensor, cells: Tensor) -> Tensor:
    """Rotary encoding (Su et al.) of `[..., N, d]`: products then depend on offsets alone."""
    first, second = vectors.chunk(2, -1)
    phase = angles(cells, first.shape[-1])
    cos, sin = phase.cos().to(vectors.dtype), phase.sin().to(vectors.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class SinusoidalPosition(nn.Module):
    def forward(self, patches: Tensor, cells: Tensor) -> Tensor:
        phase = angles(cells, patches.shape[1] // 2)
        return patches + torch.cat([phase.sin(), phase.cos()], 1)


class LearnedPosition(nn.Module):
    """A vector for each row and one for each column. They repeat after 512."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rows, self.columns = (random_parameter(_LEARNED_CELLS, width) for _ in range(2))

    def forward(self, patches: Tensor, cells: Tensor) -> Tensor:
        rows, columns = (cells % _LEARNED_CELLS).T
        return patches + self.rows.index_select(0, rows) + self.columns.index_select(0, columns)


class Ppeg(nn.Module):
    """TransMIL's position encoding: the sequence is folded square and convolved at 7, 5 and 3."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width, width, side, padding=side // 2, groups=width) for side in (7, 5, 3)
        )

    def forward(self, patches: Tensor) -> Tensor:
        side = math.isqrt(len(patches) - 1) + 1
        filled = torch.cat([patches, patches[: side**2 - len(patches)]])
        square = filled.T.unflatten(1, (side, side))[None]
        mixed = sum((convolve(square) for convolve in self.convolutions), square)
        return mixed[0].flatten(1).T[: len(patches)]
