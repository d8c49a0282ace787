"""The focal network: each patch gives evidence, neighbours support it, and the peak decides.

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

from ..networks.layers.tnam import ring_mean
from ..networks.network import LevelInput, LevelOutput, Network
from ..networks.ufcmil.committee import Committee
from .ising import support
from .settings import FocalSettings

_RING_WEIGHT, _SHARPNESS = 2.0, 3.0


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

    def __init__(self, settings: FocalSettings) -> None:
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
        return LevelOutput(slide + self.slide_shift, self.mapped(logits, scores))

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
    """The focal network. Its `survey` reads the finest patches for the slide's class alone."""

    def __init__(self, settings: FocalSettings) -> None:
        super().__init__(settings)
        sizes = (settings.feature_dim, settings.members, settings.hidden, settings.classes)
        self.committees = nn.ModuleList(Committee(*sizes) for _ in range(settings.levels))
        self.readouts = nn.ModuleList(Readout(settings) for _ in range(settings.levels))
        self.survey = None if settings.negative is None else Committee(*sizes)

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        outputs = []
        for n, level in enumerate(levels):
            features = self.standardised(n, level)
            survey = self.survey if n == len(self.committees) - 1 else None
            logits = cast(Committee, self.committees[n]).logits(features)
            surveyed = survey.logits(features) if survey else None
            outputs.append(self.readouts[n](logits, level.neighbours, surveyed))
        return outputs
