"""Joining stained pieces into foci, and foci into places. Shapes are in µm."""

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import pdist

# About one patch, since patches that touch are one deposit too.
_GAP_UM = 100.0
# As in `longest_focus`, which measures the outlines that are made here.
_GAP_SHARE = 0.1
_NECK_UM, _TOLERANCE_UM = 6.0, 1.5
_LARGEST_FILLED_UM2 = 200.0**2


def places_of(pieces: np.ndarray) -> list[shapely.Polygon | shapely.MultiPolygon]:
    """Outlines that hold all the polygons and do not overlap, with the longest focus first."""
    joined = shapely.union_all([*pieces, *_necks(pieces)])
    filled = shapely.union_all([*map(_filled, shapely.get_parts(joined))])
    parts = shapely.get_parts(shapely.simplify(filled, _TOLERANCE_UM))
    gaps = _GAP_SHARE * extents(parts)
    lengths = np.zeros(len(parts))
    for focus in groups_within(parts, gaps):
        lengths[focus] = extents([shapely.multipolygons(parts[focus])])[0]
    places = groups_within(parts, np.maximum(gaps, _GAP_UM))
    places.sort(key=lambda place: -lengths[place].max())
    return [shapely.multipolygons(parts[p]) if len(p) > 1 else parts[p[0]] for p in places]


def extents(shapes: np.ndarray | list[shapely.Geometry]) -> np.ndarray:
    """The greatest distance between two points of each shape."""
    return np.array([pdist(shapely.get_coordinates(h)).max() for h in shapely.convex_hull(shapes)])


def groups_within(shapes: np.ndarray, reach: np.ndarray) -> list[np.ndarray]:
    """The indices of the shapes, in groups. Two are linked if each can reach the other."""
    one, other = _pairs(shapes, reach)
    links = coo_array((np.ones(len(one)), (one, other)), (len(shapes),) * 2)
    labels = connected_components(links, directed=False)[1]
    return np.split(np.argsort(labels, stable=True), np.cumsum(np.bincount(labels))[:-1])


def _pairs(shapes: np.ndarray, reach: np.ndarray) -> np.ndarray:
    one, other = pairs = shapely.STRtree(shapes).query(shapes, "dwithin", reach)
    return pairs[:, (reach[one] <= reach[other]) & (one != other)]


def _necks(pieces: np.ndarray) -> np.ndarray:
    """The fewest strips that join pieces across gaps that are shorter than either piece."""
    one, other = _pairs(pieces, np.minimum(extents(pieces), _GAP_UM))
    gaps = shapely.distance(pieces[one], pieces[other]) + 1
    one, other = minimum_spanning_tree(
        coo_array((gaps, (one, other)), (len(pieces),) * 2)
    ).nonzero()
    lines = shapely.shortest_line(pieces[one], pieces[other])
    return shapely.buffer(lines, _NECK_UM / 2, quad_segs=1)


def _filled(shape: shapely.Polygon) -> shapely.Polygon:
    holes = [each for each in shape.interiors if shapely.Polygon(each).area > _LARGEST_FILLED_UM2]
    return shapely.Polygon(shape.exterior, holes)
