"""Detecting reduced levels that are padded to whole tiles, and would otherwise be stretched."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .level import StoredLevel, colour_differences

CORRECTION = "padded-levels"
# The downsampling factors from one level to the next, the most usual first.
_FACTORS = (2, 4, 8, 16, 3)
_ROUNDING_PX = 2
# A size fits as well as the best if its mean colour difference is within this many 8-bit values.
_TIE_MARGIN = 0.5


def unpadded(levels: Sequence[StoredLevel]) -> list[StoredLevel]:
    """The levels, finest first, each with the size of the part that shows the slide."""
    found = [levels[0]]
    for level in levels[1:]:
        options = [replace(level, size=size) for size in _possible_sizes(found, level)]
        if len(options) > 1:
            errors = np.array([colour_differences(found[-1], each).mean() for each in options])
            # A stated size that is plausible is replaced only by one that fits far better.
            errors[0] /= 2 if options[0].size == level.size else 1
            options = [options[int(np.argmax(errors <= errors.min() + _TIE_MARGIN))]]
        found.append(options[0])
    return found


def _possible_sizes(finer: Sequence[StoredLevel], level: StoredLevel) -> list[tuple[int, int]]:
    """The sizes that a level's content may have, the likeliest first."""
    base, own = np.array(finer[0].size), np.array(level.size)
    step, before = np.array(level.tile_size), base[0] / finer[-1].size[0]
    whole_tiles = not (own % step).any()
    in_proportion = np.ptp(own / base) * base.min() <= _ROUNDING_PX
    factor = round(before) if abs(before / round(before) - 1) < 0.02 else before
    sizes = [np.ceil(base / (factor * each)).astype(int) for each in _FACTORS]
    exact = [each for each, size in zip(_FACTORS, sizes, strict=True) if _is_about(size, own)]
    # A single tile, or three, may be a level that is smaller than it seems.
    beyond_doubt = exact and exact[0] != 3 and (own > step).any()
    if beyond_doubt or (in_proportion and not whole_tiles):
        return [level.size]
    # A writer that reduces a padded level and pads it again adds up to two tiles.
    padded = [
        (int(size[0]), int(size[1]))
        for size in sizes
        if ((size <= own) & (own - size < 2 * step)).all() and not _is_about(size, own)
    ]
    return [level.size, *padded] if exact else [*padded, level.size]


def _is_about(size: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.abs(size - other).max() <= _ROUNDING_PX)
