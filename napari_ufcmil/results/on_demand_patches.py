"""Exploration: patches that the user has analysed after guided zoom skipped them.

They change a result's maps. The conformal rules were not calibrated with them, and ignore them.
"""

from dataclasses import replace

import numpy as np

from .result import Exploration, Result, Unexplored


def with_exploration(result: Result, wider: Result) -> Result:
    """Return `result` with the patch scores of `wider`, in which more patches are encoded."""
    new = wider.patch_scores(-1)[wider.encoded_at(-1) & ~result.encoded_at(-1)]
    if not new.size:
        return result
    before = result.exploration or Exploration(0, 0.0)
    added = wider.patches_encoded - result.patches_encoded
    return replace(
        result,
        patch_logits=wider.patch_logits,
        encoded=wider.encoded,
        exploration=Exploration(before.patches + added, max(before.highest, float(new.max()))),
        unexplored=result.unexplored or Unexplored(result.patch_logits[-1], result.encoded_at(-1)),
    )


def before_exploration(result: Result) -> Result:
    """Return the result with its finest level as it was before any exploration."""
    if result.unexplored is None:
        return result
    return replace(
        result,
        patch_logits=(*result.patch_logits[:-1], result.unexplored.logits),
        encoded=(*map(result.encoded_at, range(len(result.tree) - 1)), result.unexplored.encoded),
        unexplored=None,
    )


def explored_patches(result: Result) -> np.ndarray:
    """Return which finest patches only exploration has encoded, as `[N]` booleans."""
    return result.encoded_at(-1) & ~before_exploration(result).encoded_at(-1)
