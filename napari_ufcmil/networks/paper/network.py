"""UFC-MIL as in Hong et al.: each level cross-attends to the uncertain patches above it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..layers.attention import Attention
from ..layers.heads import shared_head
from ..layers.position import LearnedPosition, Ppeg, SinusoidalPosition
from ..layers.tnam import NeighbourAttention
from ..layers.uncertainty_mask import ParentTokens, fuse, patch_entropy, uncertainty_mask
from ..lazy_features import Features, map_in_chunks
from ..losses import SlideTarget, patch_wise_loss
from ..network import LevelInput, LevelOutput, Network, random_parameter
from ..shape import AttentionShape
from .settings import PaperSettings, Position

_ADDED = (Position.SINUSOIDAL, Position.LEARNED)


class LevelBlock(nn.Module):
    """Projection, class token, self-attention, TNAM and, below the top, masked cross-attention."""

    def __init__(self, settings: AttentionShape, position: Position, coarsest: bool) -> None:
        super().__init__()
        sizes = (settings.width, settings.heads, settings.landmarks)
        self.project = nn.Sequential(nn.Linear(settings.feature_dim, settings.width), nn.ELU())
        self.class_token = random_parameter(1, settings.width)
        self.self_attention = Attention(*sizes)
        self.position = position
        if position == Position.TNAM:
            self.neighbour_attention = NeighbourAttention(settings.width)
        elif position == Position.PPEG:
            self.ppeg = Ppeg(settings.width)
        elif position in _ADDED:
            self.placed = (
                LearnedPosition(settings.width)
                if position == Position.LEARNED
                else SinusoidalPosition()
            )
        self.cross_attention = None if coarsest else Attention(*sizes)

    def forward(
        self, features: Features, level: LevelInput, coarser: ParentTokens | None
    ) -> Tensor:
        """`[N, D]` to `[1 + N, d]`, the class token first."""
        tokens = map_in_chunks(self.project, features)
        if self.position in _ADDED:
            tokens = self.placed(tokens, level.cells)
        tokens = torch.cat([self.class_token, tokens])
        rotary_cells = pad(level.cells, (0, 0, 1, 0)) if self.position == Position.ROTARY else None
        tokens = self.self_attention(tokens, tokens, rotary_cells)
        if self.position == Position.TNAM:
            tokens = torch.cat([tokens[:1], self.neighbour_attention(tokens[1:], level.neighbours)])
        elif self.position == Position.PPEG:
            tokens = torch.cat([tokens[:1], self.ppeg(tokens[1:])])
        if self.cross_attention is None or coarser is None:
            return tokens
        fused = torch.cat([tokens[:1], fuse(tokens[1:], *coarser, level.parent)])
        return self.cross_attention(fused, tokens)


class PaperMil(Network):
    def __init__(self, settings: PaperSettings) -> None:
        super().__init__(settings)
        levels, self.negative = range(settings.levels), settings.negative
        self.blocks = nn.ModuleList(LevelBlock(settings, settings.position, n == 0) for n in levels)
        self.head = shared_head(settings.width, settings.classes)

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        outputs, coarser = [], None
        for n, level in enumerate(levels):
            tokens = self.blocks[n](self.standardised(n, level), level, coarser)
            logits = self.head(tokens)
            outputs.append(LevelOutput(logits[0], logits[1:]))
            mask = uncertainty_mask(patch_entropy(logits[1:]), self.training)
            coarser = ParentTokens(tokens[1:], mask)
        return outputs

    def level_loss(self, output: LevelOutput, target: SlideTarget, epsilon: float) -> Tensor:
        """Eq. 4: cross-entropy on the class token, and Eq. 3 on the patches."""
        loss = super().level_loss(output, target, epsilon)
        if target.delta is None:
            return loss
        probabilities = output.patch_logits.softmax(1)[None]
        label = torch.tensor([target.label], device=loss.device)
        return loss + patch_wise_loss(probabilities, label, self.negative, target.delta)[0]
