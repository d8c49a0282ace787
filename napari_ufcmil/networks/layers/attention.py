"""Attention whose cost is linear in the number of patches: windowed, or Nyström's.

Nyström attention (Xiong et al., 2021) has landmarks q̃ and k̃, the means of m segments of the
queries and keys. With S(a, b) = softmax(a bᵀ / √d):

    S(q, k) v  ≈  S(q, k̃) · S(q̃, k̃)⁺ · S(q̃, k) v
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from .position import rotated

# The side of a window, in patches of its own level.
WINDOW = 16
_INVERSE_ITERATIONS = 6


def segment_means(sequence: Tensor, segments: int) -> Tensor:
    """Average `[..., N, d]` in `segments` runs. The first N mod segments runs are one longer."""
    short, longer_runs = divmod(sequence.shape[-2], segments)
    split = longer_runs * (short + 1)
    head = sequence[..., :split, :].unflatten(-2, (longer_runs, short + 1))
    tail = sequence[..., split:, :].unflatten(-2, (segments - longer_runs, short))
    return torch.cat([head.mean(-2), tail.mean(-2)], -2)


def pseudo_inverse(matrix: Tensor) -> Tensor:
    """The Moore-Penrose inverse of `[..., m, m]` by a cubic iteration.

    Stopping early leaves tiny singular values uninverted, which keeps gradients tame.
    """
    magnitude = matrix.abs()
    bound = magnitude.sum(-1).amax(-1) * magnitude.sum(-2).amax(-1)
    inverse = matrix.mT / bound[..., None, None]
    identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    for _ in range(_INVERSE_ITERATIONS):
        product = matrix @ inverse
        series = 13 * identity - product @ (15 * identity - product @ (7 * identity - product))
        inverse = inverse @ series / 4
    return inverse


def nystrom_attention(query: Tensor, key: Tensor, value: Tensor, landmarks: int) -> Tensor:
    """Nyström attention on `[1, heads, N, d]`. It is exact for N up to `landmarks`."""
    if key.shape[-2] <= landmarks:
        return scaled_dot_product_attention(query, key, value)
    query_marks, key_marks = segment_means(query, landmarks), segment_means(key, landmarks)
    summary = scaled_dot_product_attention(query_marks, key, value)
    scores = query_marks @ key_marks.mT / query.shape[-1] ** 0.5
    summary = pseudo_inverse(scores.softmax(-1)) @ summary
    return scaled_dot_product_attention(query, key_marks, summary)


class Attention(nn.Module):
    """A pre-norm residual block: `queries` `[N, d]` attend to `context` `[N, d]`."""

    def __init__(self, width: int, heads: int, landmarks: int) -> None:
        super().__init__()
        self.heads, self.landmarks = heads, landmarks
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, queries: Tensor, context: Tensor, cells: Tensor | None = None) -> Tensor:
        """Attend. With `cells`, `[N, 2]`, queries and keys get their rotary encoding."""
        query, key, value = self._by_head(queries, context)
        if cells is not None:
            query, key = rotated(query, cells), rotated(key, cells)
        attended = nystrom_attention(query, key, value, self.landmarks)
        del query, key, value
        return queries + self.out(attended[0].transpose(0, 1).flatten(1))

    def _by_head(self, queries: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Query, key and value as `[1, heads, N, d]`. Temporaries are freed early."""
        normed = self.norm(queries)
        query = self.query(normed)
        if context is not queries:
            normed = self.norm(context)
        query, key, value = (
            projected.unflatten(-1, (self.heads, -1)).transpose(0, 1)[None]
            for projected in (query, self.key(normed), self.value(normed))
        )
        return query, key, value


class Windows(NamedTuple):
    """A partition of N patches into W windows of up to S patches each.

    `members`, `[W, S]`, indexes the patches, where `present` is True. `places`, `[N]`, gives each
    patch's index in the flattened `members`.
    """

    members: Tensor
    present: Tensor
    places: Tensor

    @classmethod
    def of(cls, ids: Tensor) -> Self:
        """Group the patches whose `[N]` ids are equal, in the order of the ids."""
        ordered, order = ids.sort(stable=True)
        sizes = ordered.unique_consecutive(return_counts=True)[1]
        present = torch.arange(int(sizes.max()), device=ids.device) < sizes[:, None]
        members = order.new_zeros(present.shape).masked_scatter(present, order)
        return cls(members, present, present.flatten().nonzero()[:, 0][order.argsort()])

    @classmethod
    def on_grid(cls, cells: Tensor) -> Self:
        """The squares of `WINDOW` patches a side, from each patch's `[N, 2]` row and column."""
        rows, columns = (cells // WINDOW).T
        return cls.of(rows * (columns.max() + 1) + columns)

    def gather(self, values: Tensor) -> Tensor:
        """Group `[N, ...]` values as `[W, S, ...]`. Entries not `present` are padding."""
        return values.index_select(0, self.members.flatten()).unflatten(0, self.members.shape)


class WindowAttention(nn.Module):
    """A residual block of exact attention with one head, in which a patch sees only its window.

    Tissue elsewhere on the slide therefore changes nothing.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)

    def forward(self, queries: Tensor, context: Tensor, windows: Windows) -> Tensor:
        """`queries` `[N, d]` attend to `context` `[N, d]`."""
        projected = (self.query(queries), self.key(context), self.value(context))
        query, key, value = (windows.gather(each)[:, None] for each in projected)
        attended = scaled_dot_product_attention(query, key, value, windows.present[:, None, None])
        return queries + attended.flatten(0, 2).index_select(0, windows.places)
