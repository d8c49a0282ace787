"""Conjunctive MIL (Early et al., 2024): Σ aᵢ softmax f(hᵢ). Its map is f(hᵢ)."""

from .per_level import AttentionPooled


class ConjunctiveMil(AttentionPooled):
    pooling = "conjunctive"
