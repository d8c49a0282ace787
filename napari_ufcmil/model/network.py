"""What every model is: levels in, and for each level a slide score and a map."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..base.settings import NetworkSettings
from .losses import Target, soft_cross_entropy
from .rows import BLOCK, Rows, StandardisedRows


class LevelInput(NamedTuple):
    features: Tensor  # [N, D]
    neighbours: Tensor  # [N, 9], -1 where there is none
    parent: Tensor  # [N], into the previous level
    cells: Tensor  # [N, 2], row and column


class LevelOutput(NamedTuple):
    token_logits: Tensor  # [C], the slide's; in UFC-MIL, the shared head on the class token
    shared_logits: Tensor  # [N, C], the same head on every patch
    patch_logits: Tensor  # [N, C], for maps and the mask: the local head's, if there is one
    pooled_log_p: Tensor | None = None  # [C], the local head's view of the slide
    local_votes: int = 0

    @classmethod
    def of(cls, slide_logits: Tensor, patch_logits: Tensor) -> "LevelOutput":
        """Make the output of a model that has no local head."""
        return cls(slide_logits.float(), patch_logits.float(), patch_logits.float())

    @property
    def slide_logits(self) -> Tensor:
        if self.pooled_log_p is None:
            return self.token_logits
        return (self.token_logits + self.local_votes * self.pooled_log_p) / (1 + self.local_votes)


def random_parameter(*shape: int, spread: float = 0.02) -> nn.Parameter:
    # On the CPU, since `randn` on the meta device, where models are loaded, imports for 2 s.
    return nn.Parameter(spread * torch.randn(*shape, device="cpu"))


class Network(nn.Module):
    """A model, with its loss.

    No level may read a finer one, so that the coarsest levels alone give their final outputs.
    """

    # Whether the finest level alone gives the slide's score. Else the levels are averaged.
    finest_decides = False

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(settings.levels, settings.feature_dim))
        self.register_buffer("feature_std", torch.ones(settings.levels, settings.feature_dim))

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        raise NotImplementedError

    def loss(self, levels: Sequence[LevelInput], target: Target) -> Tensor:
        """One slide's loss, summed over its levels."""
        both = zip(self(levels), target.smoothing, strict=True)
        return torch.stack([self.level_loss(each, target, float(e)) for each, e in both]).sum()

    def level_loss(self, output: LevelOutput, target: Target, epsilon: float) -> Tensor:
        return soft_cross_entropy(output.token_logits, target.label, epsilon, target.class_weights)

    def standardised(self, n: int, level: LevelInput) -> Rows:
        rows = StandardisedRows(level.features, self.feature_mean[n], self.feature_std[n])
        # Training keeps every row for the backward pass anyway.
        return rows[:] if len(rows) <= BLOCK or torch.is_grad_enabled() else rows
