"""Builds a patch tree from another tool's patches, which may overlap or lie off a grid."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ...base import limits
from ...base.errors import SlideError
from ...slide.tree import ImportedPositions, PatchLevel, z_codes
from ..bag import Bag
from .feature_file import FeatureFile

_MAX_CELLS_PER_PATCH = 8
_TARGET_CELLS = 4_000_000
_MAX_STRADDLING, _MAX_OUTSIDE = 0.2, 0.5
_TOLERANCE = 0.05


def patch_spacing(corners: np.ndarray) -> int | None:
    """Return the commonest distance between neighbours of `[N, 2]` corners, or None for one."""
    distinct = np.unique(corners, axis=0)
    if len(distinct) < 2:
        return None
    distances = KDTree(distinct).query(distinct, 2, p=np.inf)[0][:, 1]
    values, counts = np.unique(distances, return_counts=True)
    return int(values[counts.argmax()])


def build_bag(
    levels: Sequence[FeatureFile], sides: Sequence[int], mpps: Sequence[float], in_file_order: bool
) -> Bag:
    """Join the levels, coarse to fine, into a bag. A coarse patch without children is dropped.

    `sides` has each level's patch side in base pixels, and `mpps` its µm/px. Unless
    `in_file_order`, patches are sorted by parent and then in Z-order.
    """
    corners = [level.corners for level in levels if level.corners is not None]
    steps = [
        min(patch_spacing(each) or side, side) for each, side in zip(corners, sides, strict=True)
    ]
    # Where patches overlap, each covers only the square at its centre in a map.
    map_corners = [
        c + (side - step) / 2 for c, side, step in zip(corners, sides, steps, strict=True)
    ]
    cell_px, shape = _grid(levels[-1], map_corners, steps)

    kept = [np.arange(len(each)) for each in corners]
    parents = [np.full(len(each), -1) for each in corners]
    for n in reversed(range(1, len(levels))):
        parents[n] = _parents(levels[n], corners[n - 1 : n + 1], sides[n - 1 : n + 1])
        kept[n - 1] = np.unique(parents[n][kept[n]])

    tree, features, position_above = [], [], np.full(1, -1)
    for n, rows in enumerate(kept):
        cells = np.rint(map_corners[n][:, ::-1] / cell_px).astype(np.int64)
        reach, parent = max(1, round(steps[n] / cell_px)), position_above[parents[n]]
        if not in_file_order:
            places = (cells[rows] + reach // 2) // reach
            rows = rows[np.lexsort((*corners[n][rows].T, z_codes(places), parent[rows]))]
        position_above = np.full(len(cells), -1)
        position_above[rows] = np.arange(len(rows))
        placement = ImportedPositions(corners[n][rows], sides[n], reach)
        tissue = np.ones(len(rows), bool)
        tree.append(
            PatchLevel(mpps[n], cell_px, shape, cells[rows], parent[rows], tissue, placement)
        )
        features.append(levels[n].features[rows])
    return Bag(tuple(tree), tuple(features))


def _grid(
    finest: FeatureFile, map_corners: Sequence[np.ndarray], steps: Sequence[int]
) -> tuple[float, tuple[int, int]]:
    """Return the cell size, in base pixels, and the shape of the grid that all levels share."""
    step = steps[-1]
    extent = np.max([each.max(0) + own for each, own in zip(map_corners, steps, strict=True)], 0)
    patches = float(np.prod(extent / step))
    if patches > limits.GRID_CELLS:
        raise SlideError(
            f"{finest.path}: its patches are {step} px apart, and span {extent[0]:.0f} x "
            f"{extent[1]:.0f} px. Its coordinates are damaged: extract this slide's features again."
        )
    on_grid = not any((each % step).any() for each in map_corners)
    finer = min(_MAX_CELLS_PER_PATCH, math.isqrt(int(_TARGET_CELLS / patches)))
    cell_px = step / (1 if on_grid else max(1, finer))
    # An extra empty row and column stand for the rest of the slide.
    columns, rows = (np.ceil(extent / cell_px).astype(int) + 2).tolist()
    return cell_px, (rows, columns)


def _parents(fine: FeatureFile, corners: Sequence[np.ndarray], sides: Sequence[int]) -> np.ndarray:
    """Return each fine patch's nearest coarse patch. The true parent may be absent at an edge."""
    above, below = (each + side / 2 for each, side in zip(corners, sides, strict=True))
    distance, parent = KDTree(above).query(below, p=np.inf)
    slack = _TOLERANCE * sides[1]
    inside = distance <= (sides[0] - sides[1]) / 2 + slack
    outside = distance >= (sides[0] + sides[1]) / 2 - slack
    if (~inside & ~outside).mean() > _MAX_STRADDLING or outside.mean() > _MAX_OUTSIDE:
        raise SlideError(
            f"{fine.path}: its grid does not nest in that of the coarser level: only "
            f"{inside.mean():.0%} of its patches lie within one. Give --features a single level."
        )
    return parent
