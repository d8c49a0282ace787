"""The uncertainty mask (Eq. 7 and 8), and the fusion of two levels that it steers."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...base.settings import IN_DOUBT

_TINY = 1e-7
_NOISE_SCALE = 0.2


class ParentTokens(NamedTuple):
    """The coarser level's `[N, d]` tokens and `[N]` uncertainty mask."""

    tokens: Tensor
    mask: Tensor

    def select(self, index: Tensor) -> "ParentTokens":
        return ParentTokens(self.tokens[index], self.mask[index])


def patch_entropy(logits: Tensor) -> Tensor:
    """`[N, C]` to `[N]`: H = -Σ p log2 p, divided by log2 C so that it runs from 0 to 1."""
    log_p = logits.log_softmax(-1)
    return -(log_p.exp() * log_p).sum(-1) / math.log(logits.shape[-1])


def uncertainty_mask(entropy: Tensor, training: bool) -> Tensor:
    """Return 1 for each patch of high entropy, and 0 for the others.

    At inference this is H > 0.5. In training it is a straight-through Gumbel-softmax (τ = 1)
    over (log H, log(1 - H)). Each logit draws its own noise: a shared draw would cancel out.
    """
    if not training:
        return (entropy > IN_DOUBT).to(entropy.dtype)
    logits = torch.stack([entropy, 1 - entropy], -1).clamp(min=_TINY).log()
    gumbel = -(-torch.rand_like(logits).clamp(_TINY, 1 - _TINY).log()).log()
    soft = (logits + _NOISE_SCALE * gumbel).softmax(-1)[:, 0]
    return (soft > 0.5).to(soft.dtype) + (soft - soft.detach())


def fuse(fine: Tensor, coarse: Tensor, mask: Tensor, parent: Tensor) -> Tensor:
    """(1 - m) · fine + m · parent, where m is the parent's mask. `parent` indexes `coarse`."""
    parent_mask = mask.index_select(0, parent)[:, None]
    return (1 - parent_mask) * fine + parent_mask * coarse.index_select(0, parent)
