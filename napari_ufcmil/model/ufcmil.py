"""UFC-MIL (Hong et al.): each level looks again where the level above it was in doubt."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..settings import NetworkSettings
from .attention import Attention
from .heads import LocalHead, shared_head
from .mask import fuse, patch_entropy, uncertainty_mask
from .neighbours import NeighbourAttention
from .rows import BLOCK, Rows, StandardisedRows, row_by_row
from .smoothing import smooth


class LevelInput(NamedTuple):
    features: Tensor  # [N, D]
    neighbours: Tensor  # [N, 9], -1 where there is none
    parent: Tensor  # [N], into the previous level


class LevelOutput(NamedTuple):
    token_logits: Tensor  # [C], the shared head on the class token
    shared_logits: Tensor  # [N, C], the shared head on every patch
    patch_logits: Tensor  # [N, C], for maps and the mask: the local head's, if there is one
    pooled_log_p: Tensor | None  # [C], the local head's view of the slide
    local_votes: int = 1

    @property
    def slide_logits(self) -> Tensor:
        if self.pooled_log_p is None:
            return self.token_logits
        return (self.token_logits + self.local_votes * self.pooled_log_p) / (1 + self.local_votes)


class _Coarser(NamedTuple):
    patches: Tensor
    mask: Tensor


class LevelBlock(nn.Module):
    """Projection, class token, self-attention, TNAM and, below the top, masked cross-attention."""

    def __init__(self, settings: NetworkSettings, coarsest: bool) -> None:
        super().__init__()
        sizes = (settings.width, settings.heads, settings.landmarks)
        self.project = nn.Sequential(nn.Linear(settings.feature_dim, settings.width), nn.ELU())
        # On the CPU, since `randn` on the meta device, where models are loaded, imports for 2 s.
        self.class_token = nn.Parameter(0.02 * torch.randn(1, settings.width, device="cpu"))
        self.self_attention = Attention(*sizes)
        self.neighbour_attention = NeighbourAttention(settings.width)
        self.cross_attention = None if coarsest else Attention(*sizes)

    def forward(self, features: Rows, level: LevelInput, coarser: _Coarser | None) -> Tensor:
        """`[N, D]` to `[1 + N, d]`, the class token first."""
        tokens = torch.cat([self.class_token, row_by_row(self.project, features)])
        tokens = self.self_attention(tokens, tokens)
        tokens = torch.cat([tokens[:1], self.neighbour_attention(tokens[1:], level.neighbours)])
        if self.cross_attention is None or coarser is None:
            return tokens
        fused = torch.cat([tokens[:1], fuse(tokens[1:], *coarser, level.parent)])
        return self.cross_attention(fused, tokens)


class UfcMil(nn.Module):
    feature_mean: Tensor
    feature_std: Tensor
    map_scale: Tensor | None
    map_shift: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        levels = range(settings.levels)
        self.register_buffer("feature_mean", torch.zeros(settings.levels, settings.feature_dim))
        self.register_buffer("feature_std", torch.ones(settings.levels, settings.feature_dim))
        rescaled, shape = settings.rescaled_maps, (settings.levels, settings.classes)
        self.register_buffer("map_scale", torch.ones(settings.levels) if rescaled else None)
        self.register_buffer("map_shift", torch.zeros(shape) if rescaled else None)
        self.blocks = nn.ModuleList(LevelBlock(settings, level == 0) for level in levels)
        self.head = shared_head(settings.width, settings.classes)
        sizes = (settings.feature_dim, settings.width, settings.classes)
        self.local_heads = nn.ModuleList(
            LocalHead(*sizes, settings.pooling, settings.activation)
            for _ in (levels if settings.local_head else ())
        )
        self.smoothing, self.local_votes = settings.smoothing, settings.local_votes

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        """No level reads a finer one, so the coarsest levels alone give their final outputs."""
        outputs = []
        coarser = None
        for n, level in enumerate(levels):
            features = self.standardised(n, level)
            tokens = self.blocks[n](features, level, coarser)
            logits = self.head(tokens).float()
            patch_logits, pooled = (
                self.local_scores(n, features, level) if self.local_heads else (logits[1:], None)
            )
            outputs.append(
                LevelOutput(logits[0], logits[1:], patch_logits, pooled, self.local_votes[n])
            )
            mask = uncertainty_mask(patch_entropy(patch_logits), self.training)
            coarser = _Coarser(tokens[1:], mask)
        return outputs

    def standardised(self, n: int, level: LevelInput) -> Rows:
        rows = StandardisedRows(level.features, self.feature_mean[n], self.feature_std[n])
        # Training keeps every row for the backward pass anyway.
        return rows[:] if len(rows) <= BLOCK or torch.is_grad_enabled() else rows

    def local_scores(self, n: int, features: Rows, level: LevelInput) -> tuple[Tensor, Tensor]:
        """Level n's map, `[N, C]` logits, and the slide's log-probabilities from its local head."""
        logits, pooled = self.local_heads[n](features)
        if self.smoothing:
            logits = smooth(logits, features, level.neighbours, self.smoothing)
        if self.map_scale is not None:
            logits = self.map_scale[n] * logits + self.map_shift[n]
        return logits, pooled
