"""A slide's annotated lesion as foci: pieces that lie closer than 75 µm are one."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.slide.tree import PatchLevel, row_runs

from .grid import LesionGrid

_MARGIN_UM = 37.5
# So that a patch does not hold a focus that only touches its edge.
_INSET_PX = 0.01


def grown_foci(outline: BaseGeometry, mpp: float) -> np.ndarray:
    """A polygon for each focus, in base pixels: grown by half of that distance, without holes."""
    grown = shapely.get_parts(outline.buffer(_MARGIN_UM / mpp))
    return shapely.get_parts(shapely.union_all([shapely.Polygon(part.exterior) for part in grown]))


def patches_of_foci(grid: LesionGrid, finest: PatchLevel, mpp: float) -> tuple[np.ndarray, ...]:
    """For each focus, the indices of the tissue patches that hold some of it: none if on glass.

    A label image has no outline, so its pieces are the whole patches that hold any lesion.
    """
    side, outline = finest.size_base_px, grid.outline
    if outline is None:
        outline = shapely.union_all(shapely.box(*(side * row_runs(grid.lesion > 0)).T))
    pieces = [part for part in shapely.get_parts(shapely.get_parts(outline)) if part.area]
    if not pieces:
        return ()
    holding = np.flatnonzero(grid.shares((finest,), 0).lesion > 0)
    corners = side * finest.cells[finest.tissue][holding, ::-1]
    patches = shapely.STRtree(
        shapely.box(*(corners + _INSET_PX).T, *(corners + side - _INSET_PX).T)
    )
    lesion = shapely.MultiPolygon(pieces)
    return tuple(holding[patches.query(f & lesion, "intersects")] for f in grown_foci(lesion, mpp))
