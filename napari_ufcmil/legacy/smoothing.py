"""Patch scores averaged with those of neighbours that look alike.

z_n ← Σ_k softmax_k(cos(x_n, x_k) / τ) z_k,   k over patch n and its 8 grid neighbours

A lone patch that looks unlike its surroundings keeps most of its own score.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..networks.rows import Rows

_BLOCK = 256


def smooth(logits: Tensor, features: Rows, neighbours: Tensor, tau: float) -> Tensor:
    """Smooth `[N, C]` logits over the `[N, 9]` neighbours whose `[N, D]` features are alike."""
    index = neighbours.clamp(min=0)
    with torch.no_grad():
        starts = range(0, len(index), _BLOCK)
        cosines = torch.cat([_cosines(features, at, index[at : at + _BLOCK]) for at in starts])
        weights = (cosines / tau).masked_fill(neighbours < 0, -torch.inf).softmax(1)
    return (weights[..., None] * logits[index]).sum(1)


def _cosines(features: Rows, start: int, around: Tensor) -> Tensor:
    """Each patch's cosine with its neighbours, which are read once and not nine times."""
    distinct, places = around.unique(return_inverse=True)
    own, others = features[start : start + len(around)], features[distinct]
    # In half precision a cosine would have only two or three digits.
    with torch.autocast("cuda" if own.is_cuda else "cpu", enabled=False):
        products = normalize(own, eps=1e-6) @ normalize(others, eps=1e-6).T
    return products.gather(1, places)
