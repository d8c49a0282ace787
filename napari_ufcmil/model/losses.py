"""The training losses, for one slide at one level."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .heads import LocalOutput

_PATCH_WEIGHT = 5


class Target(NamedTuple):
    """What a training slide teaches a model."""

    label: int
    class_weights: np.ndarray | None = None
    smoothing: Sequence[float] = ()  # ε for each level
    delta: float | None = None  # of Eq. 3, or None to leave it out
    # For each level, the shares of each patch that are known to be lesion, and to be clean.
    shares: Sequence[tuple[np.ndarray, np.ndarray]] = ()


def soft_cross_entropy(
    logits: Tensor, label: int, epsilon: float = 0.0, weights: np.ndarray | None = None
) -> Tensor:
    """Cross-entropy of `[C]` logits with the target (1 - ε) Y + ε / C (Eq. 2 and 10).

    With class weights w it is w_y · CE(z + log w, y), which leaves the probabilities calibrated.
    """
    if weights is None:
        log_p = logits.log_softmax(-1)
        return -(1 - epsilon) * log_p[label] - epsilon * log_p.mean()
    scale = logits.new_tensor(weights)
    losses = -scale * (logits + scale.log()).log_softmax(-1)
    return (1 - epsilon) * losses[label] + epsilon * losses.mean()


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


def local_head_loss(
    output: LocalOutput,
    label: int,
    negative: int | None,
    shares: tuple[np.ndarray, np.ndarray] | None = None,
    weights: np.ndarray | None = None,
) -> Tensor:
    """Cross-entropy through the pooling, and on the patches as far as their classes are known.

    All patches of a negative slide are clean. On other slides, `shares` say what is known.
    """
    targets = torch.zeros(output.patch_logits.shape)
    if label == negative:
        targets[:, label] = 1
    elif shares:
        targets[:, label] = torch.from_numpy(shares[0])
        if negative is not None:
            targets[:, negative] = torch.from_numpy(shares[1])
    log_p = output.patch_logits.log_softmax(-1)
    on_patches = (targets.to(log_p.device) * log_p).sum(-1).mean()
    pooled = output.pooled_log_p
    on_slide = -pooled[label] if weights is None else soft_cross_entropy(pooled, label, 0, weights)
    return on_slide - _PATCH_WEIGHT * on_patches
