"""Which patches form one deposit, and how a deposit is measured."""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from shapely.geometry.base import BaseGeometry

# A thin deposit that lies at a slant has patches that touch only at their corners.
TOUCHING = np.ones((3, 3), bool)
# A model misses bands of stroma within a large deposit. A gap is small if it is under this share
# of the shorter piece, so that no speck lengthens a deposit.
GAP_SHARE = 0.1


def join_patches(chosen: np.ndarray) -> np.ndarray:
    """Label the connected components of a boolean grid from 1, with 0 elsewhere."""
    return ndimage.label(chosen, TOUCHING)[0]


def longest_chord(shape: BaseGeometry) -> tuple[float, float, float, float]:
    """Return the two ends, x0, y0, x1, y1, of the greatest extent of a shape that is not empty."""
    corners = shapely.get_coordinates(shape.convex_hull)
    ends = divmod(int(cdist(corners, corners).argmax()), len(corners))
    (x0, y0), (x1, y1) = sorted(corners[list(ends)].tolist())
    return x0, y0, x1, y1


def greatest_extent(shape: BaseGeometry) -> float:
    """Return the greatest distance between two points of a shape, in the shape's own unit."""
    if shape.is_empty:
        return 0.0
    chord = longest_chord(shape)
    return math.dist(chord[:2], chord[2:])


def longest_focus(pieces: Sequence[BaseGeometry]) -> BaseGeometry:
    """Return the longest group of pieces that only small gaps part."""
    shapes = np.array([*pieces, shapely.Polygon()], object)
    gaps = GAP_SHARE * np.array([*map(greatest_extent, shapes)])
    one, other = shapely.STRtree(shapes).query(shapes, "dwithin", gaps)
    near = shapely.dwithin(shapes[one], shapes[other], gaps[other])
    links = coo_array((np.ones(near.sum()), (one[near], other[near])), (len(shapes),) * 2)
    return max((shapely.union_all(shapes[each]) for each in groups_of(links)), key=greatest_extent)


def groups_of(linked: np.ndarray | coo_array) -> list[list[int]]:
    """Return the indices that `[N, N]` links connect, in groups that are ordered by their first."""
    if not linked.shape[0]:
        return []
    labels = connected_components(linked, directed=False)[1]
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return sorted(each.tolist() for each in groups)
