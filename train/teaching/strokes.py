"""A reader's outlines, as a grid of patches."""

from collections.abc import Sequence

import shapely

from napari_ufcmil.reviews.strokes import Kind, Stroke, areas

from ..cohort.annotations.grid import Frame, LesionGrid
from ..cohort.annotations.outlines import grid_of


def stroke_grid(strokes: Sequence[Stroke], exhaustive: bool, frame: Frame) -> LesionGrid:
    """Unless they are `exhaustive`, the tissue outside all outlines is unknown."""
    found = areas(strokes)
    lesion, clean = found[Kind.LESION], found[Kind.NOT_LESION]
    if exhaustive:
        clean = shapely.box(0, 0, *frame.size) - shapely.union_all([lesion, found[Kind.IGNORE]])
    return grid_of(lesion, clean, frame)
