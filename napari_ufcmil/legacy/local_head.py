"""The paper's network with a local head, which scores each patch from its own feature."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..networks.layers.heads import AttentionPooling, shared_head
from ..networks.layers.uncertainty_mask import patch_entropy, uncertainty_mask
from ..networks.network import LevelInput, LevelOutput, Network
from ..networks.paper.network import Coarser, LevelBlock
from .settings import LocalHeadSettings
from .smoothing import smooth


class LocalHeadMil(Network):
    map_scale: Tensor | None
    map_shift: Tensor

    def __init__(self, settings: LocalHeadSettings) -> None:
        super().__init__(settings)
        self._settings, levels, rescaled = settings, range(settings.levels), settings.rescaled_maps
        shape = (settings.levels, settings.classes)
        self.register_buffer("map_scale", torch.ones(settings.levels) if rescaled else None)
        self.register_buffer("map_shift", torch.zeros(shape) if rescaled else None)
        self.blocks = nn.ModuleList(LevelBlock(settings, settings.position, n == 0) for n in levels)
        self.head = shared_head(settings.width, settings.classes)
        sizes = (settings.feature_dim, settings.width, settings.classes)
        heads = [AttentionPooling(*sizes, settings.pooling) for _ in levels]
        if settings.activation == "elu":
            for head in heads:
                head.embed[1] = nn.ELU()
        self.local_heads = nn.ModuleList(heads)

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        outputs, coarser, settings = [], None, self._settings
        for n, level in enumerate(levels):
            features, votes = self.standardised(n, level), settings.local_votes[n]
            tokens = self.blocks[n](features, level, coarser)
            logits, pooled = self.local_heads[n](features)
            if settings.smoothing:
                logits = smooth(logits, features, level.neighbours, settings.smoothing)
            if self.map_scale is not None:
                logits = self.map_scale[n] * logits + self.map_shift[n]
            slide = (self.head(tokens[0]).float() + votes * pooled) / (1 + votes)
            outputs.append(LevelOutput(slide, logits))
            coarser = Coarser(tokens[1:], uncertainty_mask(patch_entropy(logits), False))
        return outputs
