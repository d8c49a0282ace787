"""The default network of model format 5: the paper's, with a head that scores single patches."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..networks.layers.heads import AttentionPooling, shared_head
from ..networks.layers.uncertainty_mask import ParentTokens, patch_entropy, uncertainty_mask
from ..networks.lazy_features import Features
from ..networks.network import LevelInput, LevelOutput, Network
from ..networks.paper.network import LevelBlock
from .settings import LocalHeadSettings

_BLOCK = 256


class LocalHeadMil(Network):
    map_scale: Tensor
    map_shift: Tensor

    def __init__(self, settings: LocalHeadSettings) -> None:
        super().__init__(settings)
        self._settings, levels = settings, range(settings.levels)
        self.register_buffer("map_scale", torch.ones(settings.levels))
        self.register_buffer("map_shift", torch.zeros(settings.levels, settings.classes))
        self.blocks = nn.ModuleList(LevelBlock(settings, settings.position, n == 0) for n in levels)
        self.head = shared_head(settings.width, settings.classes)
        sizes = (settings.feature_dim, settings.width, settings.classes)
        self.local_heads = nn.ModuleList(AttentionPooling(*sizes, settings.pooling) for _ in levels)

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        outputs, coarser, settings = [], None, self._settings
        for n, level in enumerate(levels):
            features, votes = self.standardised(n, level), settings.local_votes[n]
            tokens = self.blocks[n](features, level, coarser)
            logits, pooled = self.local_heads[n](features)
            if settings.smoothing:
                logits = smooth(logits, features, level.neighbours, settings.smoothing)
            logits = self.map_scale[n] * logits + self.map_shift[n]
            slide = (self.head(tokens[0]) + votes * pooled) / (1 + votes)
            outputs.append(LevelOutput(slide, logits))
            coarser = ParentTokens(tokens[1:], uncertainty_mask(patch_entropy(logits), False))
        return outputs


def smooth(logits: Tensor, features: Features, neighbours: Tensor, tau: float) -> Tensor:
    """Average `[N, C]` logits over the `[N, 9]` neighbours with similar `[N, D]` features.

    z_n ← Σ_k softmax_k(cos(x_n, x_k) / τ) z_k,   k over patch n and its 8 grid neighbours
    """
    index = neighbours.clamp(min=0)
    with torch.no_grad():
        starts = range(0, len(index), _BLOCK)
        cosines = torch.cat([_cosines(features, at, index[at : at + _BLOCK]) for at in starts])
        weights = (cosines / tau).masked_fill(neighbours < 0, -torch.inf).softmax(1)
    return (weights[..., None] * logits[index]).sum(1)


def _cosines(features: Features, start: int, around: Tensor) -> Tensor:
    """Each patch's cosine with its neighbours, which are read once and not nine times."""
    distinct, places = around.unique(return_inverse=True)
    own, others = features[start : start + len(around)], features[distinct]
    products = normalize(own, eps=1e-6) @ normalize(others, eps=1e-6).T
    return products.gather(1, places)
