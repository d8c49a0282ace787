"""Which patches form one deposit, and how a deposit is measured."""

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial.distance import pdist
from shapely.geometry.base import BaseGeometry

# A thin deposit that lies at a slant has patches that touch only at their corners.
TOUCHING = np.ones((3, 3), bool)


def join_patches(chosen: np.ndarray) -> np.ndarray:
    """Label the connected components of a boolean grid from 1, with 0 elsewhere."""
    return ndimage.label(chosen, TOUCHING)[0]


def greatest_extent(shape: BaseGeometry) -> float:
    """Return the greatest distance between two points of a shape, in the shape's own unit."""
    return float(pdist(shapely.get_coordinates(shape.convex_hull)).max(initial=0))
