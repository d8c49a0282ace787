"""TransMIL (Shao et al., 2021): Nyström attention, PPEG, Nyström attention, a class token.

Its map is the class token's head on each patch's token.
"""

import torch
from torch import Tensor, nn

from ..layers.attention import Attention
from ..layers.position import Ppeg
from ..lazy_features import Features, map_in_chunks
from ..network import random_parameter
from .per_level import PerLevel, embedding
from .settings import BaselineSettings


class TransMil(PerLevel):
    def new_head(self, settings: BaselineSettings) -> nn.Module:
        return _TransMilHead(settings)


class _TransMilHead(nn.Module):
    def __init__(self, settings: BaselineSettings) -> None:
        super().__init__()
        width = settings.width
        self.embed = embedding(settings)
        self.class_token = random_parameter(1, width)
        self.first = Attention(width, settings.heads, settings.landmarks)
        self.ppeg = Ppeg(width)
        self.second = Attention(width, settings.heads, settings.landmarks)
        self.classify = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, settings.classes))

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        tokens = torch.cat([self.class_token, map_in_chunks(self.embed, features)])
        tokens = self.first(tokens, tokens)
        tokens = torch.cat([tokens[:1], self.ppeg(tokens[1:])])
        logits = self.classify(self.second(tokens, tokens))
        return logits[1:], logits[0]
