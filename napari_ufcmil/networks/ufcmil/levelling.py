"""Taking off what stain or tissue type adds to every patch of a window."""

import torch
from torch import Tensor, nn

from ..layers.attention import Windows

# A window of so many patches counts half, since its median says little.
_FEW_PATCHES = 16


def window_quantiles(log_odds: Tensor, windows: Windows, share: float) -> Tensor:
    """`[N]` to `[W]`: the value in each window that has this share of the others below it."""
    ordered = windows.gathered(log_odds).masked_fill(~windows.present, torch.inf).sort(1).values
    ranks = (share * (windows.present.sum(1, keepdim=True) - 1)).long()
    return ordered.gather(1, ranks)[:, 0]


class Levelling(nn.Module):
    """`clean` holds the lowest, the mean and the highest median of the negative slides' windows.

    A median beyond those may be lesion, and so is not taken off.
    """

    clean: Tensor
    weight: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("clean", torch.zeros(3))
        self.register_buffer("weight", torch.zeros(1))

    def forward(self, log_odds: Tensor, windows: Windows) -> Tensor:
        """The `[N]` offsets to subtract from these log-odds of lesion."""
        (lowest, mean, highest), sizes = self.clean, windows.present.sum(1)
        medians = window_quantiles(log_odds, windows, 0.5).clamp(lowest, highest)
        offsets = self.weight * (medians - mean) * sizes / (sizes + _FEW_PATCHES)
        return offsets[windows.places // windows.members.shape[1]]
