"""Conjunctive MIL (Early et al., 2024): Σ aᵢ softmax f(hᵢ). Its map is f(hᵢ)."""

from torch import nn

from .per_level import PerLevel, pooling_head
from .settings import BaselineSettings


class ConjunctiveMil(PerLevel):
    def new_head(self, settings: BaselineSettings) -> nn.Module:
        return pooling_head(settings, "conjunctive")
