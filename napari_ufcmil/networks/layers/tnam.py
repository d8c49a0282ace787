"""TNAM, the topological neighbour attention module (Eq. 5 and 6).

score(k) = wᵀ (tanh(A_t z_k) ⊙ σ(A_s z_k))
z_n ← z_n + Σ_k softmax_k(score(k)) z_k,   k over patch n and its 8 grid neighbours
"""

import torch
from torch import Tensor, nn

# The columns of a patch's 3 x 3 block, without the patch itself.
NEIGHBOUR_COLUMNS = [0, 1, 2, 3, 5, 6, 7, 8]


def neighbour_mean(values: Tensor, neighbours: Tensor) -> Tensor:
    """`[N]` or `[N, C]`: the mean over a patch's neighbours; its own value if it has none."""
    around, columns = neighbours[:, NEIGHBOUR_COLUMNS], values.reshape(len(values), -1)
    present = (around >= 0)[..., None]
    means = (columns[around.clamp(min=0)] * present).sum(1) / present.sum(1).clamp(min=1)
    return torch.where(present.any(1), means, columns).view_as(values)


class GatedAttentionScore(nn.Module):
    """Gated attention, from `[N, d]` to one score for each patch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.content = nn.Linear(width, width, bias=False)
        self.gate = nn.Linear(width, width, bias=False)
        self.weight = nn.Linear(width, 1, bias=False)

    def forward(self, patches: Tensor) -> Tensor:
        return self.weight(self.content(patches).tanh() * self.gate(patches).sigmoid())[:, 0]


class NeighbourAttention(nn.Module):
    """TNAM: `[N, d]` patches attend to their `[N, 9]` neighbours, where -1 stands for none."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = GatedAttentionScore(width)

    def forward(self, patches: Tensor, neighbours: Tensor) -> Tensor:
        index = neighbours.clamp(min=0)
        scores = self.score(patches).index_select(0, index.flatten()).view_as(index)
        weights = scores.masked_fill(neighbours < 0, -torch.inf).softmax(1)
        result = patches
        # One neighbour at a time: an [N, 9, d] tensor would be the model's largest by far.
        for column in range(index.shape[1]):
            result = result + weights[:, column, None] * patches.index_select(0, index[:, column])
        return result
