"""Proposes a smooth outline and a ruler for the deposit in a region.

A proposal is for the reader to correct. Verdicts, flags and guarantees stay with the patches.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import contourpy
import numpy as np
import shapely
from scipy import ndimage
from scipy.special import logit
from shapely.geometry.base import BaseGeometry

from ..slide.tissue.deposits import longest_chord, longest_focus
from ..slide.tree import PatchLevel
from ..uncertainty.probability import softmax
from .fine_scores import REACH_PATCHES, FineScores, around_corners
from .outlines import polygons, repair_shape, union
from .regions import Region
from .result import Result

_LEAST_POINTS_PER_PATCH, _SMOOTHING_PATCHES = 4, 0.25
# A lumen or stroma within tumour is part of the deposit, up to this area.
_FILLED_PATCHES = 1
# The rest are log-odds. Where patches stand in for fine scores, they are held within these ranges,
# so that the outline passes between a region's patches and the others, however sure either is.
_INSIDE, _OUTSIDE = (2.5, 4.0), (-4.0, -1.5)
# Smoothing spreads scores that are higher than this beyond their tumour, so the outline is then
# drawn at half of the excess.
_STRONG = 6.0
# Tissue that is this little below the outline's level, as a deposit's stroma is, joins two pieces.
_BRIDGE = 3.0
# A region that never reaches even odds is outlined this far below its peak.
_BELOW_PEAK = 1.0


@dataclass(frozen=True)
class Proposal:
    """A deposit's outline, and the ends of its greatest extent, x0, y0, x1, y1, in base pixels.

    The outline may have several pieces. Those that only doubtful tissue or a small gap parts are
    one focus. Separate foci are not summed, so the ruler spans the longest. A proposal is `fine` if
    scores finer than the patches' made it.
    """

    outline: BaseGeometry
    ruler: tuple[float, float, float, float]
    fine: bool


class _Field(NamedTuple):
    """Smooth log-odds around a region, at base pixels `x` and `y`, and the level of its outline."""

    x: np.ndarray
    y: np.ndarray
    log_odds: np.ndarray
    level: float
    fine: bool

    def above(self, level: float, least_hole: float) -> np.ndarray:
        """Return the polygons in which the log-odds exceed a level, without their small holes."""
        contours = contourpy.contour_generator(*self[:3], fill_type="OuterOffset")
        found = []
        for points, offsets in zip(*contours.filled(level, np.inf), strict=True):
            shell, *holes = np.split(np.asarray(points), np.asarray(offsets)[1:-1])
            large = [each for each in holes if shapely.Polygon(each).area > least_hole]
            found.append(shapely.Polygon(shell, large))
        return np.array(found, object)


def propose_deposit(result: Result, region: Region) -> Proposal:
    """Return the proposal for any region of a result."""
    field = _field(result, region)
    if not field or not (foci := _foci(field, result, region)):
        outline = shapely.MultiPoint(region.hull).convex_hull.buffer(0.5, quad_segs=1)
        return Proposal(outline, longest_chord(outline), False)
    outline = union([piece for focus in foci for piece in polygons(focus)])
    return Proposal(outline, longest_chord(longest_focus(foci)), field.fine)


def _foci(field: _Field, result: Result, region: Region) -> list[BaseGeometry]:
    """Return the outline's pieces that touch the region, in groups that doubtful tissue joins."""
    pieces = field.above(field.level, _FILLED_PATCHES * result.tree[-1].side_base_px ** 2)
    pieces = pieces[np.sort(shapely.STRtree(pieces).query(region.outline, "intersects"))]
    pieces = shapely.simplify(pieces, (field.x[1] - field.x[0]) / 10, preserve_topology=False)
    slide = shapely.box(0, 0, *result.slide.size)
    pieces = np.array([repair_shape(each) & slide for each in pieces], object)
    if len(pieces := pieces[shapely.area(pieces) > 0]) < 2:
        return list(pieces)
    bridged = field.above(field.level - _BRIDGE, 0)
    own, focus = shapely.STRtree(bridged).query_nearest(shapely.point_on_surface(pieces))
    groups = (pieces[own[focus == number]] for number in np.unique(focus))
    return [
        shapely.multipolygons([p for each in group for p in polygons(each)]) for group in groups
    ]


def _field(result: Result, region: Region) -> _Field | None:
    """Return the field, whose points fill the tiles of `FineScores`; None without any patch."""
    finest, cell = result.tree[-1], result.tree[-1].size_base_px
    if not finest.placed:
        return None
    bounds = (np.array(region.outline.bounds)[[1, 0, 3, 2]] // cell).astype(int)
    margin = 2 * REACH_PATCHES  # so that it holds any place that could reach the same tiles
    first, last = np.maximum(bounds[:2] - margin, 0), np.maximum(bounds[2:] + margin + 1, 0)
    patches = _patch_log_odds(result, np.s_[first[0] : last[0], first[1] : last[1]])
    y, x = (np.indices(patches.shape) + first[:, None, None] + 0.5) * cell
    if not (inside := shapely.contains_xy(region.outline, x, y)).any():
        return None
    core = probable if (probable := inside & (patches > 0)).any() else inside
    cells_per_patch = max(round(finest.side_base_px / cell), 1)  # imported patches may overlap
    parts = result.fine.log_odds.shape[-1] if result.fine else 2
    points = parts * -(-_LEAST_POINTS_PER_PATCH // (parts * cells_per_patch))
    values = _spread(np.where(core, patches.clip(*_INSIDE), patches.clip(*_OUTSIDE)), points)
    tiles = result.fine and _tiles_of(result.fine, first, patches > 0, inside)
    if tiles:
        coarse, values = values, _with_tiles(values, tiles, points)
        values = np.where(_spread(np.isfinite(patches), points), values, coarse)
    sigma = _SMOOTHING_PATCHES * points * cells_per_patch
    values = ndimage.gaussian_filter(values, sigma, mode="nearest", truncate=3)
    level = min(0.0, float(values[_spread(inside, points)].max()) - _BELOW_PEAK)
    y, x = (
        (start - 0.5 + (np.arange(side) + 0.5) / points) * cell
        for start, side in zip(first, values.shape, strict=True)
    )
    return _Field(x, y, values, level, bool(tiles))


def _patch_log_odds(result: Result, window: tuple[slice, slice]) -> np.ndarray:
    """Return the log-odds in a window of the finest grid, with -inf where there is no tissue."""
    index, negative = _patch_numbers(result.tree[-1])[window], result.card.classes.negative
    logits = result.patch_logits[-1][index]
    if first := result.unexplored:  # as for regions, exploring changes only the patches it adds
        added = result.encoded_at(-1)[index] & ~first.encoded[index]
        logits = np.where(added[..., None], logits, first.logits[index])
    chosen = softmax(logits)[..., result.mapped_class if negative is None else negative]
    log_odds = logit(chosen.clip(1e-9, 1 - 1e-9)) * (1 if negative is None else -1)
    return np.where(index >= 0, log_odds, -np.inf).astype(np.float32)


@lru_cache(maxsize=1)
def _patch_numbers(finest: PatchLevel) -> np.ndarray:
    return finest.to_grid(np.arange(finest.tissue.sum(), dtype=np.int32), -1)


def _spread(grid: np.ndarray, points: int) -> np.ndarray:
    """Give each point of a grid's tiles the value of the patch that it lies in."""
    rows, columns = (
        (np.arange((side + 1) * points) - points // 2) // points for side in grid.shape
    )
    return grid.take(rows, 0, mode="clip").take(columns, 1, mode="clip")


def _tiles_of(
    fine: FineScores, first: np.ndarray, probable: np.ndarray, inside: np.ndarray
) -> FineScores | None:
    """Return the tiles in and beside a region, in the window that starts at the cell `first`.

    A tile is out of date where teaching or exploring has changed which patches are probable.
    """
    corners = fine.corners - first
    rows = np.flatnonzero(((corners >= 0) & (corners <= inside.shape)).all(1))
    rows = rows[(around_corners(probable)[*corners[rows].T] == fine.probable[rows]).all((1, 2))]
    if not around_corners(inside)[*corners[rows].T].any():
        return None
    # The outlines of two places do not overlap, since a tile serves only the nearer one.
    own, others = (around_corners(each).max((2, 3)) for each in (inside, probable & ~inside))
    distance, nearest = ndimage.distance_transform_cdt(~(own | others), return_indices=True)
    rows = rows[(own[*nearest] & (distance <= REACH_PATCHES))[*corners[rows].T]]
    return FineScores(corners[rows], fine.log_odds[rows], fine.probable[rows])


def _with_tiles(values: np.ndarray, tiles: FineScores, points: int) -> np.ndarray:
    """Return the values with those of the tiles in their place, shifted to be 0 at the edge."""
    repeats = points // tiles.log_odds.shape[-1]
    scores = tiles.log_odds.astype(np.float32).repeat(repeats, 1).repeat(repeats, 2)
    smooth = ndimage.gaussian_filter(scores, _SMOOTHING_PATCHES * points, axes=(1, 2))
    strength = np.quantile(smooth[smooth > 0], 0.75) if (smooth > 0).any() else 0
    blocks = values.reshape(len(values) // points, points, -1, points).copy()
    rows, columns = tiles.corners.T
    blocks[rows, :, columns] = scores - max(strength - _STRONG, 0) / 2
    return blocks.reshape(values.shape)
