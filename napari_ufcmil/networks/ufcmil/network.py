"""The default network: an instance-level classifier with UFC-MIL's blocks as corrections.

At each level an MLP ensemble scores the patches, the context blocks correct those scores into the
map, and top-k pooling of the map gives the slide's score. A level's uncertainty masks the next
level's cross-attention.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..layers.attention import Windows
from ..layers.heads import AttentionPooling
from ..layers.uncertainty_mask import ParentTokens, patch_entropy, uncertainty_mask
from ..network import LevelInput, LevelOutput, Network
from .context import Context
from .ensemble import MlpEnsemble
from .settings import UfcMilSettings
from .stain_offset import StainOffset

# The values of k in top-k mean pooling.
TOP_COUNTS = (1, 4, 16, 64)


class LinearScaling(nn.Module):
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
    """The layers from an ensemble's `[N, C]` logits to its level's map and slide score.

    With a negative class, *scores* have two columns, clean and lesion, and the lesion's probability
    is then shared among the other classes. Without one, they have a column for each class.
    """

    floor: Tensor  # log-odds under which a patch adds nothing to the slide's score

    def __init__(self, settings: UfcMilSettings, level: int) -> None:
        super().__init__()
        self.negative = settings.negative
        columns = settings.classes if self.negative is None else 2
        self.levelling = StainOffset()
        self.context = Context(settings, columns, level)
        self.own_scaling, self.map_scaling = LinearScaling(1, columns), LinearScaling(1, columns)
        self.attention_pooling = None
        if settings.pooling != "focal":
            sizes = (columns, settings.width, columns)
            self.attention_pooling = AttentionPooling(*sizes, settings.pooling)
        top_k = self.negative is not None and not self.attention_pooling
        self.slide_scaling = LinearScaling(len(TOP_COUNTS) if top_k else 1, columns)
        self.subtype_scaling = LinearScaling(1, settings.classes - 1)
        self.register_buffer("floor", torch.zeros(1))

    def log_odds(self, logits: Tensor) -> Tensor:
        """The `[N]` log-odds of any lesion, from the ensemble's `[N, C]` logits."""
        return self._lesion_columns(logits).logsumexp(1) - logits[:, self.negative]

    def without_offset(self, logits: Tensor, windows: Windows) -> Tensor:
        """Turn the ensemble's logits into scores, less each window's stain offset."""
        if self.negative is None:
            return logits
        log_odds = self.log_odds(logits)
        return pad((log_odds - self.levelling(log_odds, windows))[:, None], (1, 0))

    def map_scores(
        self, logits: Tensor, neighbours: Tensor, windows: Windows, parents: ParentTokens | None
    ) -> tuple[Tensor, Tensor]:
        """The map's `[N, columns]` scores and the `[N, d]` tokens, from `[N, C]` logits."""
        own = self.own_scaling(self.without_offset(logits, windows)[:, None])
        scores, tokens, _ = self.context(own, neighbours, windows, parents)
        return self.map_scaling(scores[:, None]), tokens

    def pool(self, scores: Tensor) -> Tensor:
        """Pool a map to `[F, columns]` summaries, whose weighted sum is the slide's score.

        A top-k mean cannot fall as patches are added, so clean tissue does not dilute a lesion.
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
        """The `[1, C - 1]` log shares of the lesion classes, averaged over likely lesion."""
        weights = scores.log_softmax(1)[:, 1].mul(2).softmax(0)
        return weights[None] @ self._lesion_columns(logits).log_softmax(1)

    def patch_logits(self, scores: Tensor, logits: Tensor) -> Tensor:
        if self.negative is None:
            return scores
        return self._split_among_subtypes(scores, self._lesion_columns(logits))

    def slide_logits(self, scores: Tensor, logits: Tensor) -> Tensor:
        slide = self.slide_scaling(self.pool(scores))
        if self.negative is None:
            return slide
        subtypes = self.subtype_scaling(self.subtypes(scores, logits))
        return self._split_among_subtypes(slide, subtypes)

    def _lesion_columns(self, logits: Tensor) -> Tensor:
        return logits[:, [c for c in range(logits.shape[1]) if c != self.negative]]

    def _split_among_subtypes(self, scores: Tensor, subtypes: Tensor) -> Tensor:
        """Turn two-column scores into `[..., C]` logits, with 0 for the negative class."""
        lesion, at = scores[..., 1:] - scores[..., :1] + subtypes.log_softmax(-1), self.negative
        return torch.cat([pad(lesion[..., :at], (0, 1)), lesion[..., at:]], -1)


def as_parents(tokens: Tensor, patch_logits: Tensor) -> ParentTokens:
    """The tokens and uncertainty mask that a level passes to the next finer one."""
    return ParentTokens(tokens, uncertainty_mask(patch_entropy(patch_logits), False))


class UfcMil(Network):
    def __init__(self, settings: UfcMilSettings) -> None:
        super().__init__(settings)
        levels, self.negative = range(settings.levels), settings.negative
        sizes = (settings.feature_dim, settings.members, settings.hidden, settings.classes)
        # Attribute names here and in the readouts are keys of the model file.
        self.committees = nn.ModuleList(MlpEnsemble(*sizes) for _ in levels)
        self.readouts = nn.ModuleList(Readout(settings, n) for n in levels)

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        outputs: list[LevelOutput] = []
        above: ParentTokens | None = None
        for n, level in enumerate(levels):
            logits = self.ensemble_at(n).logits(self.standardised(n, level))
            readout = self.readout_at(n)
            parents = above and above.select(level.parent)
            layout = (level.neighbours, Windows.on_grid(level.cells))
            scores, tokens = readout.map_scores(logits, *layout, parents)
            slide = readout.slide_logits(scores, logits)
            outputs.append(LevelOutput(slide, readout.patch_logits(scores, logits)))
            above = as_parents(tokens, outputs[-1].patch_logits)
        return outputs

    def own_log_odds(self, features: Tensor) -> Tensor:
        """The `[N]` log-odds of lesion that the finest map gives `[N, D]` features, unaided."""
        standardised = (features.float() - self.feature_mean[-1]) / self.feature_std[-1]
        readout, logits = self.readout_at(-1), self.ensemble_at(-1).logits(standardised)
        own = readout.own_scaling(pad(readout.log_odds(logits)[:, None, None], (1, 0)))
        return readout.map_scaling(own[:, None]).diff()[:, 0]

    def ensemble_at(self, n: int) -> MlpEnsemble:
        return cast(MlpEnsemble, self.committees[n])

    def readout_at(self, n: int) -> Readout:
        return cast(Readout, self.readouts[n])
