"""Which patches form one deposit, and how a deposit is measured."""

import math

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial.distance import cdist
from shapely.geometry.base import BaseGeometry

# A thin deposit that lies at a slant has patches that touch only at their corners.
TOUCHING = np.ones((3, 3), bool)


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
