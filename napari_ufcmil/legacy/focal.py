"""The focal network, which was the default in model formats 10 and 12.

With a negative class, at each level:

    e = ensemble(x)                                       a patch's own log-odds of lesion
    z = e' + u ising_support(e') + 2 (1 - f) neighbour_mean(e')     e' is e less the stain offset
    map = a z + b
    slide = w log mean exp(r z) / r + w' survey + c       r = 3^(2 f - 1)

f is 1 for a cohort whose lesions are focal, and 0 where they are extensive. Without a negative
class, the map is the ensemble's class scores, smoothed, and the slide's score is their mean.
"""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..networks.layers.tnam import NEIGHBOUR_COLUMNS, neighbour_mean
from ..networks.network import LevelInput, LevelOutput, Network
from ..networks.ufcmil.ensemble import MlpEnsemble
from .settings import FocalSettings

_RING_WEIGHT, _SHARPNESS = 2.0, 3.0
# A neighbour at a corner shares less with a patch than one at a side.
_CLOSENESS = (0.6, 1, 0.6, 1, 1, 0.6, 1, 0.6)
_PRIOR, _COUPLING, _ROUNDS = -5.0, 3.0, 3


class FocalReadout(nn.Module):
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
        """`survey` is the second ensemble's `[N, C]` logits, whose mean adds to the slide's."""
        if self.negative is None:
            around = _RING_WEIGHT * neighbour_mean(logits, neighbours)
            scores = (logits + around) / (1 + _RING_WEIGHT)
            patches, pooled = self.map_scale * scores, scores.mean(0)
        else:
            own = self.without_offset(self.evidence(logits))
            in_context = own + self._from_neighbours(own, neighbours)
            scores = self._split_among_subtypes(in_context, logits)
            patches = self._split_among_subtypes(self.map_scale * self.evidence(scores), logits)
            sharpness = _SHARPNESS ** (2 * self.focality - 1)
            pooled = ((sharpness * scores).logsumexp(0) - math.log(len(scores))) / sharpness
        surveyed = 0 if survey is None else survey.mean(0)
        slide = self.slide_weights[0] * pooled + self.slide_weights[1] * surveyed
        return LevelOutput(slide + self.slide_shift, patches + self.map_shift)

    def evidence(self, logits: Tensor) -> Tensor:
        """`[N]` log-odds of any lesion."""
        return self._lesion_only(logits).logsumexp(1) - logits[:, self.negative]

    def without_offset(self, evidence: Tensor) -> Tensor:
        """The `[N]` log-odds, less what the slide's stain adds to every patch.

        A median beyond those of the negative slides may be lesion, and so is not taken off.
        """
        mean, lowest, highest = self.clean
        median = evidence.sort().values[len(evidence) // 2]
        return evidence - self.offset_weight * (median.clamp(lowest, highest) - mean)

    def _from_neighbours(self, own: Tensor, neighbours: Tensor) -> Tensor:
        supported = self.support_weight * ising_support(own, neighbours, self.clean[0])
        return supported + _RING_WEIGHT * (1 - self.focality) * neighbour_mean(own, neighbours)

    def _is_negative(self, logits: Tensor) -> Tensor:
        return logits.new_tensor([c == self.negative for c in range(logits.shape[1])]).bool()

    def _lesion_only(self, logits: Tensor) -> Tensor:
        return logits.masked_fill(self._is_negative(logits), -torch.inf)

    def _split_among_subtypes(self, log_odds: Tensor, logits: Tensor) -> Tensor:
        """Turn `[N]` log-odds into `[N, C]` scores, with 0 for the negative class."""
        shared = log_odds[:, None] + self._lesion_only(logits).log_softmax(1)
        return shared.masked_fill(self._is_negative(logits), 0)


class FocalMil(Network):
    """The focal network. `survey` is a second ensemble that adds only to the slide's score."""

    def __init__(self, settings: FocalSettings) -> None:
        super().__init__(settings)
        sizes = (settings.feature_dim, settings.members, settings.hidden, settings.classes)
        self.committees = nn.ModuleList(MlpEnsemble(*sizes) for _ in range(settings.levels))
        self.readouts = nn.ModuleList(FocalReadout(settings) for _ in range(settings.levels))
        self.survey = None if settings.negative is None else MlpEnsemble(*sizes)

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        outputs = []
        for n, level in enumerate(levels):
            features = self.standardised(n, level)
            survey = self.survey if n == len(self.committees) - 1 else None
            logits = cast(MlpEnsemble, self.committees[n]).logits(features)
            surveyed = survey.logits(features) if survey else None
            outputs.append(self.readouts[n](logits, level.neighbours, surveyed))
        return outputs


def ising_support(evidence: Tensor, neighbours: Tensor, clean: Tensor | float) -> Tensor:
    """The `[N]` log-odds that neighbours add, by belief propagation in an Ising field.

        s_n = Σ_k closeness_k (m(e_k + s_k) - m(clean))
        m(h) = log (1 + e^(h+b+J)) / (1 + e^(h+b))

    `neighbours` is `[N, 9]`, with -1 for none. A missing neighbour counts as a typical `clean` one.
    """
    around = neighbours[:, NEIGHBOUR_COLUMNS]
    weights, index = (around >= 0) * evidence.new_tensor(_CLOSENESS), around.clamp(min=0)
    from_neighbours, usual = torch.zeros_like(evidence), _message(torch.as_tensor(clean))
    for _ in range(_ROUNDS):
        from_neighbours = (weights * (_message(evidence + from_neighbours) - usual)[index]).sum(1)
    return from_neighbours


def _message(belief: Tensor) -> Tensor:
    return softplus(belief + _PRIOR + _COUPLING) - softplus(belief + _PRIOR)
