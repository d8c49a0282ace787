"""ABMIL (Ilse et al., 2018), with gated attention: f(Σ aᵢ hᵢ). Its map is f(hᵢ)."""

from .per_level import AttentionPooled


class Abmil(AttentionPooled):
    pooling = "attention"
