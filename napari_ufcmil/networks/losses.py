"""The training losses, at one level."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class SlideTarget(NamedTuple):
    """A training slide's label, and the settings of its loss."""

    label: int
    class_weights: np.ndarray | None = None
    smoothing: Sequence[float] = ()  # ε for each level
    delta: float | None = None  # of Eq. 3, or None to leave it out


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


def patch_wise_loss(
    probabilities: Tensor, labels: Tensor, negative: int | None, delta: float
) -> Tensor:
    """Eq. 3 for each of B bags, one lesion class against the rest.

    `probabilities` is `[B, N, C]`, with rows of 0 where a bag has no patch, and `labels` is `[B]`.
    Some patch must show the bag's own lesion class: ReLU(1 - δ - max p).
    No patch may show another lesion class: mean ReLU(p - δ).
    """
    classes = torch.arange(probabilities.shape[2], device=labels.device)
    missing = (1 - delta - probabilities.amax(1)).relu()
    stray = (probabilities - delta).relu().sum(1) / probabilities.any(2).sum(1, keepdim=True)
    terms = torch.where(labels[:, None] == classes, missing, stray)
    return (terms if negative is None else terms[:, classes != negative]).sum(1)
