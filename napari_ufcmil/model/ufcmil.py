"""UFC-MIL (Hong et al.): each level looks again where the level above it was in doubt."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..base.settings import NetworkSettings, Position
from .attention import Attention
from .heads import LocalHead, shared_head
from .losses import Target, local_head_loss, patch_wise_loss
from .mask import fuse, patch_entropy, uncertainty_mask
from .neighbours import NeighbourAttention
from .network import LevelInput, LevelOutput, Network, random_parameter
from .position import Learned, Ppeg, Sinusoidal
from .rows import Rows, row_by_row
from .smoothing import smooth

_ADDED = (Position.SINUSOIDAL, Position.LEARNED)


class _Coarser(NamedTuple):
    patches: Tensor
    mask: Tensor


class LevelBlock(nn.Module):
    """Projection, class token, self-attention, TNAM and, below the top, masked cross-attention."""

    def __init__(self, settings: NetworkSettings, coarsest: bool) -> None:
        super().__init__()
        sizes = (settings.width, settings.heads, settings.landmarks)
        self.project = nn.Sequential(nn.Linear(settings.feature_dim, settings.width), nn.ELU())
        self.class_token = random_parameter(1, settings.width)
        self.self_attention = Attention(*sizes)
        self.position = position = settings.position
        if position == Position.TNAM:
            self.neighbour_attention = NeighbourAttention(settings.width)
        elif position == Position.PPEG:
            self.ppeg = Ppeg(settings.width)
        elif position in _ADDED:
            self.placed = Learned(settings.width) if position == Position.LEARNED else Sinusoidal()
        self.cross_attention = None if coarsest else Attention(*sizes)

    def forward(self, features: Rows, level: LevelInput, coarser: _Coarser | None) -> Tensor:
        """`[N, D]` to `[1 + N, d]`, the class token first."""
        tokens = row_by_row(self.project, features)
        if self.position in _ADDED:
            tokens = self.placed(tokens, level.cells)
        tokens = torch.cat([self.class_token, tokens])
        turned_by = pad(level.cells, (0, 0, 1, 0)) if self.position == Position.ROTARY else None
        tokens = self.self_attention(tokens, tokens, turned_by)
        if self.position == Position.TNAM:
            tokens = torch.cat([tokens[:1], self.neighbour_attention(tokens[1:], level.neighbours)])
        elif self.position == Position.PPEG:
            tokens = torch.cat([tokens[:1], self.ppeg(tokens[1:])])
        if self.cross_attention is None or coarser is None:
            return tokens
        fused = torch.cat([tokens[:1], fuse(tokens[1:], *coarser, level.parent)])
        return self.cross_attention(fused, tokens)


class UfcMil(Network):
    map_scale: Tensor | None
    map_shift: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings)
        levels = range(settings.levels)
        rescaled = settings.local_head and settings.rescaled_maps
        shape = (settings.levels, settings.classes)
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
        self.negative = settings.negative

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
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

    def level_loss(self, output: LevelOutput, target: Target, epsilon: float) -> Tensor:
        """Eq. 4: cross-entropy on the class token, and Eq. 3 on the patches."""
        loss = super().level_loss(output, target, epsilon)
        if target.delta is None:
            return loss
        return loss + patch_wise_loss(
            output.shared_logits, target.label, self.negative, target.delta
        )

    def map_loss(self, levels: Sequence[LevelInput], target: Target) -> Tensor:
        """The loss of the local heads, which learn first and alone."""
        losses = []
        for n, level in enumerate(levels):
            output = self.local_heads[n](self.standardised(n, level))
            known = target.shares[n] if target.shares else None
            losses.append(
                local_head_loss(output, target.label, self.negative, known, target.class_weights)
            )
        return torch.stack(losses).sum()

    def train(self, mode: bool = True) -> Self:
        """Set training mode, except for the local heads, which are finished by then."""
        super().train(mode)
        self.local_heads.eval()
        return self

    def local_scores(self, n: int, features: Rows, level: LevelInput) -> tuple[Tensor, Tensor]:
        """Level n's map, `[N, C]` logits, and the slide's log-probabilities from its local head."""
        logits, pooled = self.local_heads[n](features)
        if self.smoothing:
            logits = smooth(logits, features, level.neighbours, self.smoothing)
        if self.map_scale is not None:
            logits = self.map_scale[n] * logits + self.map_shift[n]
        return logits, pooled
