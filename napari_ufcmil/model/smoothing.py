"""Patch scores averaged with those of neighbours that look alike.

z_n ← Σ_k softmax_k(cos(x_n, x_k) / τ) z_k,   k over patch n and its 8 grid neighbours

A lone patch that looks unlike its surroundings keeps most of its own score.
"""

import torch
from torch import Tensor

_BLOCK = 512


def smooth(logits: Tensor, features: Tensor, neighbours: Tensor, tau: float) -> Tensor:
    """`[N, C]` logits, `[N, D]` standardised features, `[N, 9]` indices with -1 for none."""
    index = neighbours.clamp(min=0)
    with torch.no_grad():
        # In blocks: [N, 9, D] would be nine times the size of the bag.
        blocks = zip(features.split(_BLOCK), index.split(_BLOCK), strict=True)
        products = torch.cat([(features[around] * own[:, None]).sum(-1) for own, around in blocks])
        lengths = features.norm(dim=1).clamp(min=1e-6)
        cosines = products / (lengths[:, None] * lengths[index])
        weights = (cosines / tau).masked_fill(neighbours < 0, -torch.inf).softmax(1)
    return (weights[..., None] * logits[index]).sum(1)
