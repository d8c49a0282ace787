"""The training losses, for one slide at one level."""

import torch
from torch import Tensor

from napari_ufcmil.model.ufcmil import LevelOutput


def soft_cross_entropy(logits: Tensor, label: int, epsilon: float = 0.0) -> Tensor:
    """Cross-entropy of `[C]` logits with the target (1 - ε) Y + ε / C (Eq. 2 and 10)."""
    log_p = logits.log_softmax(-1)
    return -(1 - epsilon) * log_p[label] - epsilon * log_p.mean()


def patch_wise_loss(logits: Tensor, label: int, negative: int | None, delta: float) -> Tensor:
    """Eq. 3 on `[N, C]` logits, one lesion class against the rest.

    Some patch must show the slide's own lesion class: ReLU(1 - δ - max p).
    No patch may show another lesion class: mean ReLU(p - δ).
    """
    probabilities = logits.softmax(-1)
    terms = [
        (1 - delta - p.max()).relu() if index == label else (p - delta).relu().mean()
        for index, p in enumerate(probabilities.unbind(-1))
        if index != negative
    ]
    return torch.stack(terms).sum()


def local_head_loss(output: LevelOutput, label: int, negative: int | None) -> Tensor | float:
    """Cross-entropy through conjunctive pooling, and on every patch of a negative slide."""
    if output.pooled_log_p is None:
        return 0.0
    loss = -output.pooled_log_p[label]
    if label == negative:
        loss = loss - output.patch_logits.log_softmax(-1)[:, label].mean()
    return loss
