"""Scores finer than the patches', which an analysis computes only in and around its places."""

from typing import NamedTuple

import numpy as np

from ..features.bag import MOST_PARTS

# How far an outline may follow its deposit beyond a place.
REACH_PATCHES = 4


class FineScores(NamedTuple):
    """Scores in M tiles. They shape outlines, and never a verdict or a flag.

    A tile has the size of a finest patch, and is centred on a corner of their grid. A deposit's
    edge runs between the centres of two patches, and so through the middle of such a tile.

    Attributes:
        corners: `[M, 2]` row and column of the patch whose top left corner is the tile's centre.
        log_odds: `[M, k, k]` of lesion, for the tile's parts.
        probable: `[M, 2, 2]`: which patches under the tile were probable when it was scored.
    """

    corners: np.ndarray
    log_odds: np.ndarray
    probable: np.ndarray

    def fits(self, grid_shape: tuple[int, int]) -> bool:
        """Whether arrays that were read from a file are consistent, and lie on this grid."""
        count, parts = len(self.corners), self.log_odds.shape[-1]
        return (
            [(each.dtype, each.shape) for each in self]
            == [(np.int32, (count, 2)), (np.float16, (count, parts, parts)), (bool, (count, 2, 2))]
            and 0 < parts <= MOST_PARTS
            and bool(((self.corners >= 0) & (self.corners <= grid_shape)).all())
            and bool(np.isfinite(self.log_odds).all())
        )


def around_corners(grid: np.ndarray) -> np.ndarray:
    """Return `[rows + 1, columns + 1, 2, 2]`: the cells at each corner, with 0 beyond the grid."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(grid, 1), (2, 2))
