"""Finding the stained clusters of an immunostain, from one cell to a large metastasis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import contourpy
import numpy as np
import shapely
from scipy import ndimage

from ...base.errors import DecodeError
from ...base.progress import Progress, no_progress, with_progress
from ...base.settings import Tiling
from ..renderer import SlideRenderer
from ..slide import WholeSlide
from ..tissue.glass import WHITE, glass_colour
from .chromogen import MPP, stained_pixels
from .foci import groups_within, places_of

# Less stain than this in one piece is not a cell. A disc of 8 µm has as much.
LEAST_STAINED_UM2 = 50.0
_STAGE = "Finding stained clusters"
_TILE_PX, _MARGIN_PX, _CLOSING_PX = 512, 16, 5
_OVERVIEW_MPP, _MOST_OVERVIEW_PX, _DARKER_THAN_GLASS = 16, 4096, 10


@dataclass(frozen=True)
class StainedCluster:
    """A place to check. Its `outline` is in base pixels, and takes in more than `stained_mm2`."""

    outline: shapely.Polygon | shapely.MultiPolygon
    stained_mm2: float


def find_clusters(slide: WholeSlide, progress: Progress = no_progress) -> list[StainedCluster]:
    """The clusters of brown or red cells, with the longest first. No two of them overlap.

    Tissue that cannot be decoded is an error, since it may be stained.
    """
    slide = slide.as_read_for(Tiling())
    corners, glass = _tiles_and_glass(slide, progress)
    found = [
        piece
        for corner in with_progress(corners, progress, _STAGE)
        for piece in _pieces(stained_pixels(_read(slide, corner), glass), corner)
    ]
    if not found:
        return []
    shapes, areas = map(np.array, zip(*found, strict=True))
    groups = groups_within(shapes, np.full(len(shapes), 0.01))
    groups = [each for each in groups if areas[each].sum() >= LEAST_STAINED_UM2]
    if not groups:
        return []
    pieces = np.array([shapely.union_all(shapes[each]) for each in groups])
    places = places_of(shapely.simplify(pieces, MPP / 2))
    own, place = shapely.STRtree(places).query_nearest(pieces, all_matches=False)
    stained = np.bincount(place, [areas[groups[each]].sum() for each in own], len(places))
    frame = shapely.box(0, 0, *slide.size)
    return [
        StainedCluster(shapely.transform(each, lambda xy: xy / slide.mpp) & frame, um2 / 1e6)
        for each, um2 in zip(places, stained.tolist(), strict=True)
    ]


def _tiles_and_glass(slide: WholeSlide, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """The x and y, at `MPP`, of each tile that holds more than glass, and the glass's colour."""
    longest_um = max(slide.size) * slide.mpp
    longest_px = min(math.ceil(longest_um / _OVERVIEW_MPP), _MOST_OVERVIEW_PX)
    picture = SlideRenderer(slide).raw((0, 0, *slide.size), longest_px, progress)
    glass = glass_colour(picture)
    glass = np.full(3, WHITE) if glass is None else glass
    darker = ndimage.maximum_filter((picture < glass - _DARKER_THAN_GLASS).any(-1), 3)
    tiles = (np.argwhere(darker) + 0.5) * longest_um / longest_px // (_TILE_PX * MPP)
    return np.unique(tiles, axis=0)[:, ::-1] * _TILE_PX, glass


def _read(slide: WholeSlide, corner: np.ndarray) -> np.ndarray:
    tolerant, damage = slide.tolerating_damage()
    x, y = (corner - _MARGIN_PX) * MPP / slide.mpp
    pixels = tolerant.read_patches([(x, y, MPP)], (_TILE_PX + 2 * _MARGIN_PX + 1,) * 2)[0]
    if damage.lost:
        raise DecodeError(
            f"{slide.path}: part of its image is damaged, so stained cells could be missed. "
            "Copy or scan the slide again, or look through it yourself."
        )
    return pixels


def _pieces(stained: np.ndarray, corner: np.ndarray) -> Iterator[tuple[shapely.Polygon, float]]:
    """Each piece of a tile in µm, and its stained µm². Tiles share their last row and column."""
    core = (slice(_MARGIN_PX, -_MARGIN_PX),) * 2
    labels = ndimage.label(ndimage.grey_closing(stained, _CLOSING_PX)[core])[0]
    counts = np.bincount(labels[:-1, :-1][stained[core][:-1, :-1]], minlength=labels.max() + 1)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        rows, columns = (slice(max(each.start - 1, 0), each.stop + 1) for each in box)
        contours = contourpy.contour_generator(z=labels[rows, columns] == label)
        points, offsets = (np.asarray(each[0]) for each in contours.filled(0.49, 2))
        points = (points + corner + (columns.start + 0.5, rows.start + 0.5)) * MPP
        shell, *holes = np.split(points, offsets[1:-1])
        yield shapely.Polygon(shell, holes), counts[label] * MPP**2
