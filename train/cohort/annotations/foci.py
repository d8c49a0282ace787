"""Groups a slide's annotated lesion into foci. Pieces closer than 75 µm are one focus."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.slide.tree import PatchLevel, row_runs

from ..lesion_grid import LesionGrid

_MARGIN_UM = 37.5
# So that a patch does not hold a focus that only touches its edge.
_INSET_PX = 0.01


def grown_foci(outline: BaseGeometry, mpp: float) -> np.ndarray:
    """Return a polygon for each focus, in base pixels, grown by 37.5 µm and without holes."""
    grown = shapely.get_parts(outline.buffer(_MARGIN_UM / mpp))
    return shapely.get_parts(shapely.union_all([shapely.Polygon(part.exterior) for part in grown]))


def patches_of_foci(grid: LesionGrid, finest: PatchLevel, mpp: float) -> tuple[np.ndarray, ...]:
    """For each focus, return the indices of the finest tissue patches that overlap it.

    `mpp` is the slide's µm per base pixel. A focus on glass has no patches. A label image has no
    outline, so the patches that contain any lesion are used as one.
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
