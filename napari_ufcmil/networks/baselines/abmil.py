"""ABMIL (Ilse et al., 2018), with gated attention: f(Σ aᵢ hᵢ). Its map is f(hᵢ)."""

from torch import nn

from .per_level import PerLevel, pooling_head
from .settings import BaselineSettings


class Abmil(PerLevel):
    def new_head(self, settings: BaselineSettings) -> nn.Module:
        return pooling_head(settings, "attention")
