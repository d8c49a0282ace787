"""Additive MIL (Javed et al., 2022): Σ f(aᵢ hᵢ). Its map is f(hᵢ)."""

from .per_level import AttentionPooled


class AdditiveMil(AttentionPooled):
    pooling = "additive"
