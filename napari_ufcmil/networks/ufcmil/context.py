"""UFC-MIL's attention block, TNAM and masked cross-attention, as corrections to a patch's score.

    z ← z + f(attention(t))                      over the patch's window
    z ← z + g(t, TNAM(t), TNAM(TNAM(t)))         over its neighbours
    z ← z + m h(cross-attention(fuse(t, t'), t))   t' is its parent's token, m its parent's mask

A token t is an embedding of the score so far. f, g and h start at zero. Tokens hold no features,
because with few patients the blocks would learn to tell them apart by their stain.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, pad

from ..layers.attention import WindowAttention, Windows
from ..layers.tnam import NeighbourAttention
from ..layers.uncertainty_mask import ParentTokens
from .settings import Part, UfcMilSettings

_TNAM_LAYERS, _USUAL_LOGIT = 2, 2.0
_MOST_LOWERED = 0.5  # of a coarse patch's log-odds


class ContextOutput(NamedTuple):
    """Corrected `[N, C]` logits, the `[N, d]` tokens, and each part's `[N, C]` correction."""

    logits: Tensor
    tokens: Tensor
    corrections: dict[Part, Tensor]


class Context(nn.Module):
    """The context blocks of one level, which correct logits of `classes` columns."""

    def __init__(self, settings: UfcMilSettings, classes: int, level: int) -> None:
        super().__init__()
        width, parts = settings.width, set(settings.parts)
        self.parts = parts - {Part.CROSS_ATTENTION} if level == 0 else parts
        self._is_coarse = settings.negative is not None and level < settings.levels - 1
        self.embed = nn.Linear(classes, width)
        if Part.ATTENTION in self.parts:
            self.attention = WindowAttention(width)
            self.attention_head = _correction(width, width, classes)
        if Part.TNAM in self.parts:
            self.tnam = nn.ModuleList(NeighbourAttention(width) for _ in range(_TNAM_LAYERS))
            self.mix = nn.ModuleList(nn.Linear(width, width) for _ in range(_TNAM_LAYERS))
            self.tnam_head = _correction((1 + _TNAM_LAYERS) * width, width, classes)
        if Part.CROSS_ATTENTION in self.parts:
            self.cross_attention = WindowAttention(width)
            self.cross_head = _correction(width, width, classes)

    def forward(
        self, logits: Tensor, neighbours: Tensor, windows: Windows, parents: ParentTokens | None
    ) -> ContextOutput:
        """Correct `[N, C]` logits, given each patch's `[N, 9]` neighbours and its parent."""
        corrections, tokens = {}, self._tokens(logits)
        if Part.ATTENTION in self.parts:
            attended = self.attention(tokens, tokens, windows) - tokens
            corrections[Part.ATTENTION] = self.attention_head(attended)
            tokens = self._tokens(logits + corrections[Part.ATTENTION])
        if Part.TNAM in self.parts:
            layers = [tokens]
            for tnam, mix in zip(self.tnam, self.mix, strict=True):
                layers.append(elu(mix(tnam(layers[-1], neighbours))))
            corrections[Part.TNAM] = self.tnam_head(torch.cat(layers, 1))
            tokens = layers[-1]
        if parents and Part.CROSS_ATTENTION in self.parts:
            mask = parents.mask[:, None]
            crossed = self.cross_attention(tokens.lerp(parents.tokens, mask), tokens, windows)
            corrections[Part.CROSS_ATTENTION] = mask * self.cross_head(crossed)
        change = sum(corrections.values(), torch.zeros_like(logits))
        if self._is_coarse:  # lower it only a little: a deposit may lie under one coarse patch
            change = pad(_MOST_LOWERED * elu(change.diff() / _MOST_LOWERED), (1, 0))
        return ContextOutput(logits + change, tokens, corrections)

    @torch.no_grad()
    def scale_corrections(self, share: float) -> None:
        """Multiply each block's correction by `share`."""
        for name, head in self.named_children():
            if name.endswith("_head"):
                list(head.parameters())[-1].mul_(share)

    def _tokens(self, logits: Tensor) -> Tensor:
        return elu(self.embed((logits - logits.mean(1, keepdim=True)) / _USUAL_LOGIT))


def _correction(inputs: int, width: int, classes: int) -> nn.Sequential:
    last = nn.Linear(width, classes, bias=False)
    nn.init.zeros_(last.weight)
    return nn.Sequential(nn.Linear(inputs, width), nn.ELU(), last)
