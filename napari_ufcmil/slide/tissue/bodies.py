"""Dividing a mask into rounded bodies. Shapes and lengths are in the mask's pixels."""

from collections.abc import Iterator

import contourpy
import numpy as np
import shapely
from scipy import ndimage
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

# A neck is narrower than this share of the thinner body beside it.
_NECK = 0.7
# The least depth of a notch, as a share of the root of the smaller body's area.
_NOTCH = 0.1
_CONTACT_PX = 2
_EIGHT_NEIGHBOURS = np.ones((3, 3))


def bodies_in(
    mask: np.ndarray, seeds: np.ndarray, least_width: float, widest_tear: float
) -> list[shapely.Polygon]:
    """The areas of a mask that hold a seed, without holes or thin strands, and cut at necks."""
    areas = ndimage.label(ndimage.binary_fill_holes(mask))[0]
    boxes, bodies = ndimage.find_objects(areas), []
    for number in np.unique(areas[seeds & mask]):
        rows, columns = boxes[number - 1]
        corner = np.array([columns.start, rows.start]) - 0.5
        for part in _split(np.pad(areas[rows, columns] == number, 1), least_width / 2):
            lines = contourpy.contour_generator(z=part).lines(0.5)
            bodies.append(
                shapely.Polygon(max(map(np.asarray, lines), key=len) + corner).simplify(0)
            )
    return _mended(bodies, widest_tear)


def closed(shape: shapely.Geometry, radius: float) -> shapely.Polygon:
    """Fill the holes of a shape, and the bays that a disc of this radius cannot enter."""
    return largest_part(shape.buffer(radius).buffer(-radius) | shape)


def solidity(body: shapely.Polygon) -> float:
    """The share of its convex hull that a body fills."""
    return body.area / body.convex_hull.area


def largest_part(shape: shapely.Geometry) -> shapely.Polygon:
    """The largest polygon of a shape, without its holes."""
    return shapely.Polygon(max(shapely.get_parts(shape), key=shapely.area).exterior)


def _split(area: np.ndarray, least_radius: float) -> Iterator[np.ndarray]:
    depth = ndimage.distance_transform_edt(area)
    if depth.max() <= least_radius:
        return
    thick = ndimage.distance_transform_edt(depth <= least_radius) <= least_radius + 1
    summits = local_maxima(reconstruction(_NECK * depth, depth)) & (depth > least_radius)
    parts = watershed(-depth, ndimage.label(summits, _EIGHT_NEIGHBOURS)[0], mask=area & thick)
    for number in range(1, parts.max() + 1):
        yield parts == number


def _mended(bodies: list[shapely.Polygon], widest_tear: float) -> list[shapely.Polygon]:
    """Join the pieces of each torn or horseshoe-shaped body."""
    waiting: list[shapely.Polygon] = sorted(bodies, key=shapely.area)
    done: list[shapely.Polygon] = []
    while waiting:
        body = waiting.pop()
        for index in np.flatnonzero(shapely.dwithin(np.array(done, object), body, widest_tear)):
            if joined := _joined(done[index], body):
                waiting.append(joined)
                del done[index]
                break
        else:
            done.append(body)
    return done


def _joined(first: shapely.Polygon, second: shapely.Polygon) -> shapely.Polygon | None:
    """Two pieces as one; None if they meet with a notch on both sides, as whole bodies do."""
    reach = first.distance(second) / 2 + _CONTACT_PX
    contact, both = first.buffer(reach) & second.buffer(reach), first | second
    if contact.distance(both.convex_hull.exterior) > _NOTCH * min(first.area, second.area) ** 0.5:
        return None
    return largest_part(both | contact.buffer(reach) & both.convex_hull)
