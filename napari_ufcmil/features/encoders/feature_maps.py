"""Features for the parts of a patch, from an encoder whose features are means of its maps."""

from collections.abc import Sequence

import torch
from torch.nn.functional import adaptive_avg_pool2d

from ...base.settings import SMALL_NET, EncoderSpec
from ..bag import MOST_PARTS

_LEAST_PARTS = 4


def has_feature_maps(spec: EncoderSpec) -> bool:
    return spec.architecture == SMALL_NET or spec.pooling == "stages"


def pooled_in_parts(stages: Sequence[torch.Tensor]) -> torch.Tensor:
    """Pool each stage's `[B, C, H, W]` maps, and join them as `[B, k, k, D]`.

    A patch's side is divided into about as many parts as its last map has.
    """
    parts = min(max(stages[-1].shape[-1], _LEAST_PARTS), MOST_PARTS)
    if any(each.is_mps and each.shape[-1] % parts for each in stages):
        stages = [each.cpu() for each in stages]  # MPS pools only into equal parts
    return torch.cat([adaptive_avg_pool2d(each, parts).permute(0, 2, 3, 1) for each in stages], 3)
