"""Finding the stained clusters of an immunostain, from one cell to a large metastasis.

The tissue is read in tiles, of which only polygons are kept. Until they are returned, those are
in µm.
"""

import math
from dataclasses import dataclass
from functools import partial

import contourpy
import numpy as np
import shapely
from scipy import ndimage

from ...base.errors import DecodeError, ScaleError
from ...base.progress import Progress, map_in_threads, no_progress
from ..renderer import SlideRenderer
from ..slide import WholeSlide
from .chromogen import BLACK, MPP, REACH_PX, Deconvolution
from .foci import StainedShapes, filled, places_of

# A piece with less stain than this is not a cell. A disc of 7 µm has about as much.
LEAST_STAINED_UM2 = 40.0
COARSEST_MPP = 4.0
_STAGE, _THREADS = "Finding stained clusters", 2
# Tiles overlap, so that their pieces still touch when they have been simplified.
_TILE_PX, _OVERLAP_PX, _CLOSING_PX, _TOLERANCE_UM = 512, 4, 5, 0.9
_TILE_UM, _MARGIN_PX = _TILE_PX * MPP, REACH_PX + _CLOSING_PX
_OVERVIEW_MPP, _MOST_OVERVIEW_PX = 16, 4096
# Optical densities: the most of glass, and of most of a lumen.
_GLASS, _LUMEN = 0.04, 0.08
_GRID_PX = 0.125


@dataclass(frozen=True)
class StainedCluster:
    """A place to check. Its `outline` is in base pixels, and takes in lumina and nuclei too."""

    outline: shapely.Polygon | shapely.MultiPolygon
    stained_mm2: float


def find_clusters(slide: WholeSlide, progress: Progress = no_progress) -> list[StainedCluster]:
    """The clusters of brown or red cells, with the longest focus first. No two of them overlap.

    Tissue that cannot be decoded is an error, since it may be stained.
    """
    if slide.mpp > COARSEST_MPP:
        raise ScaleError(
            f"{slide.path}: at {slide.mpp:.3g} µm/px it is too coarse to show single cells, so its "
            f"stained clusters cannot be found. Use a scan of {COARSEST_MPP:g} µm/px or finer."
        )
    slide = slide.read_quickly()
    survey = _Survey.of(slide, progress)
    search = partial(_pieces_of_tile, slide, survey)
    tiles = map_in_threads(search, survey.tiles(), _THREADS, progress, _STAGE)
    if not (found := [piece for tile in tiles for piece in tile]):
        return []
    shapes, stained_um2 = StainedShapes(*map(np.array, zip(*found, strict=True))).united(progress)
    if not (large := stained_um2 >= LEAST_STAINED_UM2).any():
        return []
    pieces = StainedShapes(shapes[large], stained_um2[large])
    shapes, stained_um2 = places_of(pieces, survey.holds_tissue, _GRID_PX * slide.mpp, progress)
    outlines = shapely.transform(shapes, lambda xy: np.round(xy / slide.mpp / _GRID_PX) * _GRID_PX)
    return list(map(StainedCluster, outlines, (stained_um2 / 1e6).tolist()))


@dataclass(frozen=True)
class _Survey:
    """What a picture of the whole slide at `mpp` shows."""

    colours: Deconvolution
    darkness: np.ndarray
    halo: np.ndarray
    marker: np.ndarray
    mpp: float

    @classmethod
    def of(cls, slide: WholeSlide, progress: Progress) -> "_Survey":
        longest_um = max(slide.size) * slide.mpp
        longest_px = min(math.ceil(longest_um / _OVERVIEW_MPP), _MOST_OVERVIEW_PX)
        picture = SlideRenderer(slide).raw((0, 0, *slide.size), longest_px, progress)
        colours, mpp = Deconvolution.of(picture), longest_um / longest_px
        halo, marker = colours.halo(picture, mpp), colours.marker(picture, mpp)
        return cls(colours, colours.darkness(picture), halo, marker, mpp)

    def stained(self, pixels: np.ndarray, corner: np.ndarray) -> np.ndarray:
        """The stained pixels of a square picture whose corner is at this x and y, all at `MPP`."""
        columns, rows = ((corner[:, None] + np.arange(len(pixels))) * MPP / self.mpp).astype(int)
        halo, marker = (
            each.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
            for each in (self.halo, self.marker)
        )
        return self.colours.stained(pixels, halo, marker)

    def tiles(self) -> np.ndarray:
        """The x and y, at `MPP`, of each tile that holds more than glass."""
        rows, columns = (
            np.flatnonzero(np.diff((np.arange(side) + 0.5) * self.mpp // _TILE_UM, prepend=-1))
            for side in self.darkness.shape
        )
        darker = ndimage.maximum_filter(self.darkness > _GLASS, 3)
        tissue = np.maximum.reduceat(np.maximum.reduceat(darker, rows, 0), columns, 1)
        return np.argwhere(tissue)[:, ::-1] * _TILE_PX

    def holds_tissue(self, hole: shapely.Polygon) -> bool:
        """Whether most of a hole is neither a lumen nor DAB that is too strong to show colour."""
        left, top, right, bottom = (round(each / self.mpp) for each in hole.bounds)
        density = self.darkness[top:bottom, left:right]
        y, x = np.indices(density.shape) + 0.5
        inside = density[shapely.contains_xy(hole, (x + left) * self.mpp, (y + top) * self.mpp)]
        return bool(((inside > _LUMEN) & (inside < 1.5 * BLACK)).sum() > inside.size / 2)


def _pieces_of_tile(
    slide: WholeSlide, survey: _Survey, corner: np.ndarray
) -> list[tuple[shapely.Geometry, float]]:
    """Each piece of a tile, and its stained µm²."""
    stained = survey.stained(_read(slide, corner), corner - _MARGIN_PX)
    width, height = np.minimum(
        np.multiply(slide.size, slide.mpp / MPP) - corner, _TILE_PX + _OVERLAP_PX
    )
    core = np.s_[_MARGIN_PX : _MARGIN_PX + int(height), _MARGIN_PX : _MARGIN_PX + int(width)]
    if min(width, height) < 2 or not stained.any():
        return []
    labels, count = ndimage.label(ndimage.grey_closing(stained, _CLOSING_PX)[core])
    counts = np.bincount((labels * stained[core])[:_TILE_PX, :_TILE_PX].ravel(), None, count + 1)
    pieces = []
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        rows, columns = (slice(max(each.start - 1, 0), each.stop + 1) for each in box)
        contours = contourpy.contour_generator(z=labels[rows, columns] == label)
        points, offsets = (np.asarray(each[0]) for each in contours.filled(0.5, 2))
        points = (points + corner + (columns.start + 0.5, rows.start + 0.5)) * MPP
        shell, *holes = np.split(points, offsets[1:-1])
        shape = filled(shapely.Polygon(shell, holes)).simplify(_TOLERANCE_UM)
        pieces.append((shape, counts[label] * MPP**2))
    return pieces


def _read(slide: WholeSlide, corner: np.ndarray) -> np.ndarray:
    """A tile with its margin. A damaged tile of a reduced level is rebuilt from a finer one."""
    tolerant, damage = slide.tolerating_damage()
    x, y = (corner - _MARGIN_PX) * MPP / slide.mpp
    pixels = tolerant.read_patches([(x, y, MPP)], (_TILE_PX + _OVERLAP_PX + 2 * _MARGIN_PX,) * 2)[0]
    if damage.lost:
        raise DecodeError(
            f"{slide.path}: part of its image is damaged, so stained cells could be missed. "
            "Copy or scan the slide again, or look through it yourself."
        )
    return pixels
