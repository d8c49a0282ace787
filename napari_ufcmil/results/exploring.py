"""Patches that were zoomed by hand after a guided analysis. They change only its maps."""

from dataclasses import replace

import numpy as np

from .result import Exploration, Result, Unexplored


def explored(result: Result, wider: Result) -> Result:
    """The result with the maps of one that has more patches."""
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


def as_ruled(result: Result) -> Result:
    """The result with the finest level that the rules read: the one from before exploring."""
    if result.unexplored is None:
        return result
    return replace(
        result,
        patch_logits=(*result.patch_logits[:-1], result.unexplored.logits),
        encoded=(*map(result.encoded_at, range(len(result.tree) - 1)), result.unexplored.encoded),
        unexplored=None,
    )


def by_hand(result: Result) -> np.ndarray:
    """The finest patches that only exploring has encoded."""
    return result.encoded_at(-1) & ~as_ruled(result).encoded_at(-1)
