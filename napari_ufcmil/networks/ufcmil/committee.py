"""A patch's own evidence, from its features alone."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..network import random_parameter
from ..rows import Rows, row_by_row

EVERYONE = slice(None)


class Committee(nn.Module):
    """Small perceptrons side by side. Each is trained without one fold of the patients."""

    def __init__(self, features: int, members: int, width: int, classes: int) -> None:
        super().__init__()
        self.inner = random_parameter(members, width, features, spread=0.5 / features**0.5)
        self.outer = random_parameter(members, width, classes, spread=0.3 / width**0.5)
        self.inner_bias = nn.Parameter(torch.zeros(members, width))
        self.outer_bias = nn.Parameter(torch.zeros(members, classes))
        self.dropout = nn.Dropout(0.25)

    def forward(self, features: Tensor, members: slice = EVERYONE) -> Tensor:
        """`[N, D]` to each member's logits, `[N, members, C]`."""
        inner, bias = self.inner[members], self.inner_bias[members]
        hidden = (features @ inner.flatten(0, 1).T).unflatten(1, bias.shape) + bias
        logits = torch.einsum("nmh,mhc->nmc", self.dropout(hidden.relu()), self.outer[members])
        return logits.float() + self.outer_bias[members]

    def loss(self, features: Tensor, labels: Tensor, folds: Tensor) -> Tensor:
        """The members' summed cross-entropy on `[N]` patches. None learns from its own fold."""
        logits = self(features)
        members = torch.arange(logits.shape[1], device=folds.device)
        targets, learns = labels.repeat_interleave(len(members)), folds[:, None] != members
        each = cross_entropy(logits.flatten(0, 1), targets, reduction="none").view(learns.shape)
        return ((each * learns).sum(0) / learns.sum(0).clamp(min=1)).sum()

    @torch.no_grad()
    def set_linear(self, weights: Tensor, bias: Tensor) -> None:
        """Make every member the linear map of `[C, D]` weights, as x = relu(x) - relu(-x)."""
        count, signs = 2 * len(bias), torch.eye(len(bias))
        for each in self.parameters():
            each.zero_()
        self.inner[:, :count] = torch.cat([weights, -weights])
        self.outer[:, :count] = torch.cat([signs, -signs])
        self.outer_bias[:] = bias

    @torch.no_grad()
    def set_ramp(self, weights: Tensor, bias: Tensor, lowered: int) -> None:
        """Let each member's last unit take relu(weights · x + bias) off the class `lowered`."""
        self.inner[:, -1], self.inner_bias[:, -1], self.outer[:, -1] = weights, bias, 0
        self.outer[:, -1, lowered] = -1

    def logits(self, features: Rows, members: slice = EVERYONE) -> Tensor:
        """`[N, C]`: the members' mean."""
        return row_by_row(lambda rows: self(rows, members).mean(1), features)
