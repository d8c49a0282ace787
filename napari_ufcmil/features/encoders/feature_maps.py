"""Features for the parts of a patch, from an encoder whose features are means of its maps."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ...base.settings import SMALL_NET, EncoderSpec
from ..bag import MOST_PARTS

_LEAST_PARTS = 4


def has_feature_maps(spec: EncoderSpec) -> bool:
    return spec.architecture == SMALL_NET or spec.pooling == "stages"


def pooled_in_parts(stages: Sequence[Tensor]) -> Tensor:
    """Pool each stage's `[B, C, H, W]` maps to `[B, k, k, D]`, about as finely as the last."""
    parts = min(max(stages[-1].shape[-1], _LEAST_PARTS), MOST_PARTS)
    return torch.cat([adaptive_avg_pool2d(each, parts).permute(0, 2, 3, 1) for each in stages], 3)
