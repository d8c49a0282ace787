"""The offset that stain or tissue type adds to the log-odds of every patch of a window."""

import torch
from torch import Tensor, nn

from ..layers.attention import Windows

# The offset is halved in a window of this many patches, whose median is noisy.
_FEW_PATCHES = 16


def window_quantiles(log_odds: Tensor, windows: Windows, share: float) -> Tensor:
    """The `share` quantile of `[N]` log-odds in each of the W windows, `[W]`."""
    ordered = windows.gather(log_odds).masked_fill(~windows.present, torch.inf).sort(1).values
    ranks = (share * (windows.present.sum(1, keepdim=True) - 1)).long()
    return ordered.gather(1, ranks)[:, 0]


class StainOffset(nn.Module):
    """Estimates each window's offset as `weight` times its median's shift from normal.

    `clean` holds the lowest, the mean and the highest median of the negative slides' windows. A
    median beyond that range may be lesion, so it is clamped.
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
