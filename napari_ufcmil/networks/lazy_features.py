"""Standardising a bag's features in chunks. In fp32, a large bag would take gigabytes."""

from collections.abc import Callable

import torch
from torch import Tensor

BLOCK = 4096


class LazyFeatures:
    """An `[N, D]` feature matrix whose rows are standardised only when they are indexed."""

    def __init__(self, features: Tensor, mean: Tensor, std: Tensor) -> None:
        self._features, self._mean, self._std = features, mean, std

    def __len__(self) -> int:
        return len(self._features)

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        return (self._features[rows].float() - self._mean).div_(self._std)


Features = Tensor | LazyFeatures


def map_in_chunks(function: Callable[[Tensor], Tensor], rows: Features) -> Tensor:
    """Apply a function that treats each patch separately, and join its outputs."""
    if isinstance(rows, Tensor):
        return function(rows)
    return torch.cat([function(rows[at : at + BLOCK]) for at in range(0, len(rows), BLOCK)])
