"""Additive MIL (Javed et al., 2022): Σ f(aᵢ hᵢ). Its map is f(hᵢ)."""

from torch import nn

from .per_level import PerLevel, pooling_head
from .settings import BaselineSettings


class AdditiveMil(PerLevel):
    def new_head(self, settings: BaselineSettings) -> nn.Module:
        return pooling_head(settings, "additive")
