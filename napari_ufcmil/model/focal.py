"""The default model: each patch gives evidence, neighbours support it, and the peak decides.

With a negative class, at each level:

    e = committee(x)                                    a patch's own evidence of lesion
    z = e' + u support(e') + 2 (1 - f) ring_mean(e')    e' is e less the slide's offset
    map = a z + b
    slide = w log mean exp(r z) / r + w' survey + c     r = 3^(2 f - 1)

f is 1 for a cohort whose lesions are focal, and 0 where they are extensive. Without a negative
class, the map is the committee's class scores, smoothed, and the slide is their mean.
"""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..base.settings import NetworkSettings
from .context import ring_mean, support
from .network import LevelInput, LevelOutput, Network, random_parameter
from .rows import Rows, row_by_row

EVERYONE = slice(None)
_RING_WEIGHT, _SHARPNESS = 2.0, 3.0


class Committee(nn.Module):
    """Small perceptrons side by side. Each is trained without one fold of the patients."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        members, features = settings.heads, settings.feature_dim
        width = settings.width // members
        self.inner = random_parameter(members, width, features, spread=0.5 / features**0.5)
        self.outer = random_parameter(members, width, settings.classes, spread=0.3 / width**0.5)
        self.inner_bias = nn.Parameter(torch.zeros(members, width))
        self.outer_bias = nn.Parameter(torch.zeros(members, settings.classes))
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


class Readout(nn.Module):
    """The step from a level's `[N, C]` patch logits to its map and its slide score.

    `clean` holds the mean, the lowest and the highest of the negative slides' median evidence.
    """

    clean: Tensor
    focality: Tensor
    offset_weight: Tensor
    support_weight: Tensor
    map_scale: Tensor
    map_shift: Tensor
    slide_weights: Tensor
    slide_shift: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.negative = settings.negative
        sizes = dict.fromkeys(("focality", "offset_weight", "support_weight", "map_scale"), 1)
        sizes |= dict.fromkeys(("map_shift", "slide_shift"), settings.classes)
        for name, size in (sizes | {"clean": 3, "slide_weights": 2}).items():
            self.register_buffer(name, torch.zeros(size))

    def forward(
        self, logits: Tensor, neighbours: Tensor, survey: Tensor | None = None
    ) -> LevelOutput:
        scores = self.in_context(logits, neighbours)
        slide = (self.slide_weights[:, None] * self.pooled(scores, survey)).sum(0)
        return LevelOutput.of(slide + self.slide_shift, self.mapped(logits, scores))

    def evidence(self, logits: Tensor) -> Tensor:
        """`[N]` log-odds of any lesion."""
        return self._lesion_only(logits).logsumexp(1) - logits[:, self.negative]

    def levelled(self, evidence: Tensor) -> Tensor:
        """The evidence, less what the slide's stain adds to every patch.

        A median beyond those of the negative slides may be lesion, and so is not taken off.
        """
        mean, lowest, highest = self.clean
        median = evidence.sort().values[len(evidence) // 2]
        return evidence - self.offset_weight * (median.clamp(lowest, highest) - mean)

    def lent(self, own: Tensor, neighbours: Tensor) -> Tensor:
        supported = self.support_weight * support(own, neighbours, self.clean[0])
        return supported + _RING_WEIGHT * (1 - self.focality) * ring_mean(own, neighbours)

    def in_context(self, logits: Tensor, neighbours: Tensor) -> Tensor:
        """The `[N, C]` scores in context. A negative class scores 0, and the others share z."""
        if self.negative is None:
            return (logits + _RING_WEIGHT * ring_mean(logits, neighbours)) / (1 + _RING_WEIGHT)
        own = self.levelled(self.evidence(logits))
        return self._shared_out(own + self.lent(own, neighbours), logits)

    def mapped(self, logits: Tensor, scores: Tensor) -> Tensor:
        if self.negative is not None:
            return self._shared_out(self.map_scale * self.evidence(scores), logits) + self.map_shift
        return self.map_scale * scores + self.map_shift

    def pooled(self, scores: Tensor, survey: Tensor | None) -> Tensor:
        """`[2, C]`: what the map says of the slide, and what the survey's `[N, C]` logits say."""
        of_map = scores.mean(0)
        if self.negative is not None:
            sharpness = _SHARPNESS ** (2 * self.focality - 1)
            of_map = ((sharpness * scores).logsumexp(0) - math.log(len(scores))) / sharpness
        return torch.stack([of_map, torch.zeros_like(of_map) if survey is None else survey.mean(0)])

    def _is_negative(self, logits: Tensor) -> Tensor:
        return logits.new_tensor([c == self.negative for c in range(logits.shape[1])]).bool()

    def _lesion_only(self, logits: Tensor) -> Tensor:
        return logits.masked_fill(self._is_negative(logits), -torch.inf)

    def _shared_out(self, log_odds: Tensor, logits: Tensor) -> Tensor:
        shared = log_odds[:, None] + self._lesion_only(logits).log_softmax(1)
        return shared.masked_fill(self._is_negative(logits), 0)


class FocalMil(Network):
    """The default model. Its `survey` reads the finest patches for the slide's class alone."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings)
        self.committees = nn.ModuleList(Committee(settings) for _ in range(settings.levels))
        self.readouts = nn.ModuleList(Readout(settings) for _ in range(settings.levels))
        self.negative = settings.negative
        self.survey = None if settings.negative is None else Committee(settings)

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        outputs = []
        for n, level in enumerate(levels):
            features, survey = self.standardised(n, level), self.survey_of(n)
            logits = self.committee_of(n).logits(features)
            surveyed = survey.logits(features) if survey else None
            outputs.append(self.readouts[n](logits, level.neighbours, surveyed))
        return outputs

    def committee_of(self, n: int) -> Committee:
        return cast(Committee, self.committees[n])

    def survey_of(self, n: int) -> Committee | None:
        return self.survey if n == len(self.committees) - 1 else None
