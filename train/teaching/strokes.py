"""A reader's outlines, as a grid of patches."""

from collections.abc import Sequence

import shapely

from napari_ufcmil.results.strokes import Kind, Stroke, area_of

from ..cohort.annotations.grid import Frame, LesionGrid
from ..cohort.annotations.outlines import grid_of


def stroke_grid(strokes: Sequence[Stroke], exhaustive: bool, frame: Frame) -> LesionGrid:
    """Unless they are `exhaustive`, the tissue outside all outlines is unknown."""
    if exhaustive:
        clean = shapely.box(0, 0, *frame.size) - area_of(strokes, Kind.LESION, Kind.IGNORE)
    else:
        clean = area_of(strokes, Kind.NOT_LESION)
    return grid_of(area_of(strokes, Kind.LESION), clean, frame)
