"""A bag's features, standardised as they are read: as fp32 a long bag would take gigabytes."""

from collections.abc import Callable

import torch
from torch import Tensor

BLOCK = 4096


class StandardisedRows:
    """Stands in for the `[N, D]` tensor wherever only some rows are needed at a time."""

    def __init__(self, features: Tensor, mean: Tensor, std: Tensor) -> None:
        self._features, self._mean, self._std = features, mean, std

    def __len__(self) -> int:
        return len(self._features)

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        return (self._features[rows].float() - self._mean).div_(self._std)


Rows = Tensor | StandardisedRows


def row_by_row(function: Callable[[Tensor], Tensor], rows: Rows) -> Tensor:
    if isinstance(rows, Tensor):
        return function(rows)
    return torch.cat([function(rows[at : at + BLOCK]) for at in range(0, len(rows), BLOCK)])
