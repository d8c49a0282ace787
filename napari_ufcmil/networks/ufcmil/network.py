"""The default network: UFC-MIL, built around each patch's own evidence.

At each level a committee scores the patches, the context corrects those scores into the map, and
the slide's score is pooled from the map. A level's doubt masks the next one's cross-attention.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..layers.attention import Windows
from ..layers.heads import AttentionPooling
from ..layers.uncertainty_mask import patch_entropy, uncertainty_mask
from ..network import LevelInput, LevelOutput, Network
from ..settings import UfcMilSettings
from .committee import Committee
from .context import Context, Parents
from .levelling import Levelling

# A slide's score reads the means of so many of its highest patches.
TOP_COUNTS = (1, 4, 16, 64)


class Scaling(nn.Module):
    """A weighted sum of F scores, and a shift: `[..., F, C]` to `[..., C]`."""

    weights: Tensor
    shift: Tensor

    def __init__(self, scores: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.ones(scores))
        self.register_buffer("shift", torch.zeros(classes))

    def forward(self, scores: Tensor) -> Tensor:
        return self.weights @ scores + self.shift


class Readout(nn.Module):
    """The step from a committee's `[N, C]` logits to its level's map and slide score.

    With a negative class, *scores* have two columns, clean and lesion, and the lesion's probability
    is then shared among the other classes. Without one, they have a column for each class.
    """

    floor: Tensor  # log-odds under which a patch adds nothing to the slide's score

    def __init__(self, settings: UfcMilSettings, level: int) -> None:
        super().__init__()
        self.negative = settings.negative
        columns = settings.classes if self.negative is None else 2
        self.levelling = Levelling()
        self.context = Context(settings, columns, level)
        self.own_scaling, self.map_scaling = Scaling(1, columns), Scaling(1, columns)
        self.attention_pooling = None
        if settings.pooling != "focal":
            sizes = (columns, settings.width, columns)
            self.attention_pooling = AttentionPooling(*sizes, settings.pooling)
        by_peaks = self.negative is not None and not self.attention_pooling
        self.slide_scaling = Scaling(len(TOP_COUNTS) if by_peaks else 1, columns)
        self.subtype_scaling = Scaling(1, settings.classes - 1)
        self.register_buffer("floor", torch.zeros(1))

    def log_odds(self, logits: Tensor) -> Tensor:
        """The committee's `[N]` log-odds of any lesion."""
        return self._of_lesion(logits).logsumexp(1) - logits[:, self.negative]

    def levelled(self, logits: Tensor, windows: Windows) -> Tensor:
        """The committee's logits as scores, without what all of a window has in common."""
        if self.negative is None:
            return logits
        log_odds = self.log_odds(logits)
        return pad((log_odds - self.levelling(log_odds, windows))[:, None], (1, 0))

    def mapped(
        self, logits: Tensor, neighbours: Tensor, windows: Windows, parents: Parents | None
    ) -> tuple[Tensor, Tensor]:
        """The map's scores, and the patches' tokens."""
        own = self.own_scaling(self.levelled(logits, windows)[:, None])
        scores, tokens, _ = self.context(own, neighbours, windows, parents)
        return self.map_scaling(scores[:, None]), tokens

    def pooled(self, scores: Tensor) -> Tensor:
        """The `[F, columns]` summaries of a map that the slide's score is a weighted sum of.

        No mean of the highest patches can fall as patches are added, and so neither can the score.
        """
        if self.attention_pooling:
            return self.attention_pooling(scores).pooled_log_p[None]
        if self.negative is None:
            return scores.mean(0, keepdim=True)
        excess = (scores[:, 1] - scores[:, 0] - self.floor).relu()
        highest = excess.topk(min(len(excess), max(TOP_COUNTS))).values
        means = torch.stack([highest[:count].sum() / count for count in TOP_COUNTS])
        return torch.stack([torch.zeros_like(means), means], 1)

    def subtypes(self, scores: Tensor, logits: Tensor) -> Tensor:
        """`[1, C - 1]`: the lesion classes' log shares, averaged over what is likely lesion."""
        weights = scores.log_softmax(1)[:, 1].mul(2).softmax(0)
        return weights[None] @ self._of_lesion(logits).log_softmax(1)

    def patch_logits(self, scores: Tensor, logits: Tensor) -> Tensor:
        return scores if self.negative is None else self._shared(scores, self._of_lesion(logits))

    def slide_logits(self, scores: Tensor, logits: Tensor) -> Tensor:
        slide = self.slide_scaling(self.pooled(scores))
        if self.negative is None:
            return slide
        return self._shared(slide, self.subtype_scaling(self.subtypes(scores, logits)))

    def _of_lesion(self, logits: Tensor) -> Tensor:
        return logits[:, [c for c in range(logits.shape[1]) if c != self.negative]]

    def _shared(self, scores: Tensor, subtypes: Tensor) -> Tensor:
        """`[..., C]` logits in which the negative class has 0."""
        lesion, at = scores[..., 1:] - scores[..., :1] + subtypes.log_softmax(-1), self.negative
        return torch.cat([pad(lesion[..., :at], (0, 1)), lesion[..., at:]], -1)


def handed_down(tokens: Tensor, patch_logits: Tensor) -> Parents:
    """What a level's patches hand to their children."""
    return Parents(tokens, uncertainty_mask(patch_entropy(patch_logits), False))


class UfcMil(Network):
    def __init__(self, settings: UfcMilSettings) -> None:
        super().__init__(settings)
        levels, self.negative = range(settings.levels), settings.negative
        sizes = (settings.feature_dim, settings.members, settings.hidden, settings.classes)
        self.committees = nn.ModuleList(Committee(*sizes) for _ in levels)
        self.readouts = nn.ModuleList(Readout(settings, n) for n in levels)

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        outputs: list[LevelOutput] = []
        above: Parents | None = None
        for n, level in enumerate(levels):
            logits = self.committee_of(n).logits(self.standardised(n, level))
            readout = self.readout_of(n)
            # The readout is small, and half precision would tie its scores.
            with torch.autocast("cuda" if logits.is_cuda else "cpu", enabled=False):
                parents = above and above.rows(level.parent)
                layout = (level.neighbours, Windows.on_grid(level.cells))
                scores, tokens = readout.mapped(logits, *layout, parents)
                slide = readout.slide_logits(scores, logits)
                outputs.append(LevelOutput(slide, readout.patch_logits(scores, logits)))
                above = handed_down(tokens, outputs[-1].patch_logits)
        return outputs

    def committee_of(self, n: int) -> Committee:
        return cast(Committee, self.committees[n])

    def readout_of(self, n: int) -> Readout:
        return cast(Readout, self.readouts[n])
