"""Joining stained pieces into foci, and foci into places. Shapes are in µm.

A focus is measured as one, as `longest_focus` measures any outline. A place is
checked as one: it may also hold specks and other foci, which do not lengthen its longest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree

from ...base.progress import Progress, with_progress
from ..tissue.deposits import GAP_SHARE, groups_of

_STAGE = "Outlining stained clusters"
# About one patch, since patches that touch are one deposit too.
_GAP_UM = 100.0
# `GAP_SHARE` of the longer piece, up to this, takes a satellite into its place.
_SATELLITE_UM = 250.0
_NECK_UM = 6.0
# An outline may stray by a share of its piece's width, within a range.
_TOLERANCE_SHARE, _TOLERANCE_UM = 0.015, (0.7, 12.0)
_ALWAYS_FILLED_UM2 = 150.0**2
_PAIRS_AT_ONCE = 2000

HoleTest = Callable[[shapely.Polygon], bool]


class StainedShapes(NamedTuple):
    """Polygons or multipolygons, and the stained area of each."""

    shapes: np.ndarray
    stained_um2: np.ndarray

    def united(self, progress: Progress, grid_um: float = 0) -> "StainedShapes":
        """The union of each group of shapes that touch, or might once they are put on a grid."""
        links = _links(self.shapes, np.full(len(self.shapes), 2 * grid_um), np.maximum, progress)
        groups = with_progress(_groups(links, len(self.shapes)), progress, _STAGE)
        found = [
            (shapely.union_all(self.shapes[each], grid_size=grid_um), self.stained_um2[each].sum())
            for each in groups
        ]
        return StainedShapes(*map(np.array, zip(*found, strict=True)))


def places_of(
    pieces: StainedShapes, holds_tissue: HoleTest, grid_um: float, progress: Progress
) -> StainedShapes:
    """Outlines of all the pieces that do not overlap, with the longest focus first."""
    tidy = np.array(
        [_tidied(p, holds_tissue) for p in with_progress(pieces.shapes, progress, _STAGE)]
    )
    necks = _necks(tidy, progress)
    shapes = shapely.set_precision(np.append(tidy, necks), grid_um)
    joined = StainedShapes(shapes, np.pad(pieces.stained_um2, (0, len(necks))))
    parts, stained_um2 = joined.united(progress, grid_um)
    share, lengths = GAP_SHARE * _extents(parts), np.zeros(len(parts))
    in_focus = _links(parts, share, np.minimum, progress)
    for focus in _groups(in_focus, len(parts)):
        lengths[focus] = _extents(np.array([_together(parts[focus])]))[0]
    near = _links(parts, share.clip(_GAP_UM, _SATELLITE_UM), np.maximum, progress)
    places = _groups(np.hstack([in_focus, near]), len(parts))
    places.sort(key=lambda each: -lengths[each].max())
    return StainedShapes(
        np.array([_together(parts[each]) for each in places]),
        np.array([stained_um2[each].sum() for each in places]),
    )


def filled(shape: shapely.Geometry, holds_tissue: HoleTest = lambda _: True) -> shapely.Geometry:
    """The shape with only those holes that are large and hold tissue."""
    parts = []
    for part in shapely.get_parts(shape):
        shell, *holes = shapely.polygons(shapely.get_rings(part))
        kept = [each for each in holes if each.area > _ALWAYS_FILLED_UM2 and holds_tissue(each)]
        parts.append(shapely.Polygon(shell.exterior, [each.exterior for each in kept]))
    return parts[0] if len(parts) == 1 else shapely.union_all(parts)


def _tidied(piece: shapely.Geometry, holds_tissue: HoleTest) -> shapely.Geometry:
    whole = filled(piece, holds_tissue)
    simple = whole.simplify(np.clip(_TOLERANCE_SHARE * whole.area**0.5, *_TOLERANCE_UM))
    return shapely.make_valid(simple, method="structure", keep_collapsed=False)


def _together(shapes: np.ndarray) -> shapely.Polygon | shapely.MultiPolygon:
    parts = shapely.get_parts(shapes)
    return parts[0] if len(parts) == 1 else shapely.multipolygons(parts)


def _necks(pieces: np.ndarray, progress: Progress) -> np.ndarray:
    """The fewest strips that join pieces across gaps that are shorter than either piece."""
    links = _links(pieces, np.minimum(_extents(pieces), _GAP_UM), np.minimum, progress)
    gaps = shapely.length(shapely.shortest_line(*pieces[links]))
    # A weight of 0 would mean that there is no link.
    graph = coo_array((gaps + 1, tuple(links)), (len(pieces),) * 2)
    lines = shapely.shortest_line(*pieces[np.array(minimum_spanning_tree(graph).nonzero())])
    necks = shapely.buffer(lines[shapely.length(lines) > 0], _NECK_UM / 2, quad_segs=1)
    return shapely.intersection(necks, shapely.box(*shapely.total_bounds(pieces)))  # on the slide


def _extents(shapes: np.ndarray) -> np.ndarray:
    """The greatest distance between two points of each shape."""
    hulls = (shapely.get_coordinates(each) @ (1, 1j) for each in shapely.convex_hull(shapes))
    return np.array([abs(corners[:, None] - corners).max() for corners in hulls])


def _links(
    shapes: np.ndarray, reach: np.ndarray, choose: np.ufunc, progress: Progress
) -> np.ndarray:
    """`[2, N]` indices of the shapes whose gap is within the chosen one of their two reaches."""
    boxes = shapely.box(*(shapely.bounds(shapes) + reach[:, None] * (-1, -1, 1, 1)).T)
    pairs, rank = shapely.STRtree(shapes).query(boxes), shapely.length(shapes).argsort().argsort()
    # Only the first shape of a pair is indexed, and so it must have the longer outline.
    pairs = np.where(rank[pairs[0]] > rank[pairs[1]], pairs, pairs[::-1])
    pairs = np.unique(pairs[:, pairs[0] != pairs[1]], axis=1)
    shapely.prepare(shapes)
    batches = np.array_split(pairs, pairs.shape[1] // _PAIRS_AT_ONCE + 1, axis=1)
    return np.hstack(
        [
            each[:, shapely.dwithin(*shapes[each], choose(*reach[each]))]
            for each in with_progress(batches, progress, _STAGE)
        ]
    )


def _groups(links: np.ndarray, count: int) -> list[list[int]]:
    """The indices below `count`, in the groups that `[2, N]` links connect."""
    return groups_of(coo_array((np.ones(links.shape[1]), tuple(links)), (count, count)))
