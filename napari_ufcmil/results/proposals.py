"""Proposes a smooth outline and a ruler for the deposit in a region.

A proposal is for the reader to correct. Verdicts, flags and guarantees stay with the patches.
"""

from dataclasses import dataclass

import contourpy
import numpy as np
import shapely
from scipy import ndimage
from shapely.geometry.base import BaseGeometry

from .deposits import greatest_extent, longest_chord
from .outlines import polygons, repair_shape
from .places import PLACE_THRESHOLD
from .regions import Region
from .result import Result

_POINTS_PER_CELL = 4
# A patch that only just belongs to a place still gets an outline of some size.
_LEAST_INSIDE, _MOST_OUTSIDE = 0.8, 0.4


@dataclass(frozen=True)
class Proposal:
    """A deposit's outline, and the ends of its greatest extent, x0, y0, x1, y1, in base pixels.

    The outline may have several pieces. Separate foci are not summed, so the ruler spans the
    longest. It is `fine` if scores finer than the patches' made it.
    """

    outline: BaseGeometry
    ruler: tuple[float, float, float, float]
    fine: bool


def propose_deposit(result: Result, region: Region) -> Proposal:
    """Return the proposal for any region of a result."""
    outline = _interpolated(result, region) if result.tree[-1].placed else shapely.Polygon()
    if outline.is_empty:
        outline = shapely.MultiPoint(region.hull).convex_hull.buffer(0.5, quad_segs=1)
    return Proposal(outline, longest_chord(max(polygons(outline), key=greatest_extent)), False)


def _interpolated(result: Result, region: Region) -> BaseGeometry:
    finest, cell = result.tree[-1], result.tree[-1].size_base_px
    left, top, right, bottom = (np.array(region.outline.bounds) // cell).astype(int)
    left, top = max(left - 1, 0), max(top - 1, 0)
    scores = finest.to_grid(result.patch_scores(-1), 0.0)[top : bottom + 2, left : right + 2]
    rows, columns = np.indices(scores.shape)
    inside = shapely.contains_xy(
        region.outline, (columns + left + 0.5) * cell, (rows + top + 0.5) * cell
    )
    if not inside.any():
        return shapely.Polygon()
    if (probable := inside & (scores > PLACE_THRESHOLD)).any():
        inside = probable
    field = np.where(inside, np.maximum(scores, _LEAST_INSIDE), np.minimum(scores, _MOST_OUTSIDE))
    field = ndimage.zoom(field, _POINTS_PER_CELL, order=2, mode="nearest", grid_mode=True)
    step = cell / _POINTS_PER_CELL
    y, x = (
        start * cell + (np.arange(side + 2) - 0.5) * step
        for start, side in zip((top, left), field.shape, strict=True)
    )
    contours = contourpy.contour_generator(x, y, np.pad(field, 1), fill_type="OuterOffset")
    pieces = []
    for points, offsets in zip(*contours.filled(PLACE_THRESHOLD, np.inf), strict=True):
        shell, *holes = np.split(np.asarray(points), np.asarray(offsets)[1:-1])
        pieces.append(shapely.Polygon(shell, holes))
    outline = repair_shape(shapely.MultiPolygon(pieces).simplify(step / 8))
    return outline & shapely.box(0, 0, *result.slide.size)
