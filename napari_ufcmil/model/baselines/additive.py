"""Additive MIL (Javed et al., 2022): Σ f(aᵢ hᵢ). Its map is f(hᵢ)."""

from torch import nn

from ...base.settings import NetworkSettings
from ..per_level import PerLevel, pooling_head


class AdditiveMil(PerLevel):
    def new_head(self, settings: NetworkSettings) -> nn.Module:
        return pooling_head(settings, "additive")
