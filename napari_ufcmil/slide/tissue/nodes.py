"""Finding the lymph nodes on an H&E slide, from its image alone.

A node is a body of tissue that is rich in haematoxylin, and part of which is lymphoid at high
power. Every limit on stain is a share of the slide's own lymphoid tissue's, so that it follows the
lab's stain. Until they are returned, shapes are in the pixels of a low-power picture.
"""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage
from shapely.affinity import translate
from skimage.feature import peak_local_max

from ...base.errors import ScaleError
from ...base.progress import Progress, no_progress, with_progress
from ..renderer import SlideRenderer
from ..slide import WholeSlide
from .bodies import bodies_in, closed, largest_part, solidity
from .filters import brightest_channel, darkest_channel
from .glass import on_white_glass, optical_density
from .lymphocytes import COARSEST_MPP, lymphoid_at

_STAGE = "Finding lymph nodes"
_MPP, _MOST_PX = 20, 4096
_BLUR_UM, _FOLLICLE_UM = 30, 100
_LEAST_COLOUR, _LEAST_DENSITY = 4, 0.08
# Haematoxylin is the density of red light, less this much of green for the eosin of collagen.
_EOSIN = 0.3
# The lowest level takes in pale metastasis. The others free a node from the tissue around it.
_LEVELS, _DENSE = (0.3, 0.43, 0.58), 0.55
_THINNEST_UM, _WIDEST_TEAR_UM, _CAPSULE_UM = 200, 200, 30
_LEAST_MM2, _ROUND_SOLIDITY = 0.33, 0.92
# A ragged body needs more lymphoid tissue than a round one, since it may be a deposit in soft
# tissue with lymphocytes at its edge.
_SOLIDITIES, _LEAST_LYMPHOID_MM2, _LEAST_LYMPHOID_SHARE = (0.82, 0.95), (0.42, 0.08), (0.1, 0.04)
_MOST_PEAKS, _BATCH, _MOST_SAMPLES = 96, 16, 96
# Nearly three standard deviations of the root of a count.
_CLEAR_LEAD = 1.4
# Multiples of it spread evenly over 0 to 1, however many are taken.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def find_nodes(slide: WholeSlide, progress: Progress = no_progress) -> list[shapely.Polygon]:
    """The outline of each node in base pixels, from the top down. No two of them overlap."""
    return slide.once(lambda: _find_nodes(slide, progress), "nodes")


def _find_nodes(slide: WholeSlide, progress: Progress) -> list[shapely.Polygon]:
    if slide.mpp > COARSEST_MPP:
        raise ScaleError(
            f"{slide.path}: at {slide.mpp:.3g} µm/px it is too coarse to show lymphocytes, so its "
            f"nodes cannot be found. Use a scan of {COARSEST_MPP:g} µm/px or finer."
        )
    slide = slide.read_quickly()
    longest_um = max(slide.size) * slide.mpp
    longest_px = min(math.ceil(longest_um / _MPP), _MOST_PX)
    picture = SlideRenderer(slide).raw((0, 0, *slide.size), longest_px, progress)
    mpp, frame = longest_um / longest_px, shapely.box(0, 0, *picture.shape[1::-1])
    haematoxylin = _haematoxylin(slide, picture, mpp)
    if haematoxylin is None:
        return []
    bodies = _Search(slide, haematoxylin, mpp).nodes(frame, 0, progress)
    outlines, scale = _outlines(bodies, frame, mpp), np.divide(slide.size, frame.bounds[2:])
    outlines.sort(key=lambda each: each.centroid.y)
    return [shapely.transform(each, lambda xy: xy * scale) for each in outlines]


def _haematoxylin(slide: WholeSlide, picture: np.ndarray, mpp: float) -> np.ndarray | None:
    """A picture's haematoxylin, which is 1 in lymphoid tissue; None if there is no such tissue."""
    # What was not scanned, or cannot be decoded, is black or grey.
    coloured = brightest_channel(picture) - darkest_channel(picture) >= _LEAST_COLOUR
    density = optical_density(on_white_glass(picture))[:2] * coloured
    broad = ndimage.gaussian_filter(density, _FOLLICLE_UM / mpp, axes=(1, 2))
    apart_px = math.ceil(_FOLLICLE_UM / mpp)
    peaks = peak_local_max(broad[0], apart_px, _LEAST_DENSITY, exclude_border=False)
    if not len(peaks):
        return None
    # Most samples go to the densest peaks, but those may all be ink, blood or pigment.
    peaks = peaks[np.unique(np.geomspace(1, len(peaks), _MOST_PEAKS).round().astype(int)) - 1]
    lymphoid = peaks[_is_lymphoid(slide, peaks, mpp)]
    if not len(lymphoid):
        return None
    red, green = np.percentile(broad[:, *lymphoid.T], 75, axis=1).clip(_LEAST_DENSITY).tolist()
    haematoxylin = (density[0] / red - _EOSIN * density[1] / green) / (1 - _EOSIN)
    return ndimage.gaussian_filter(haematoxylin, _BLUR_UM / mpp)


def _is_lymphoid(slide: WholeSlide, pixels: np.ndarray, mpp: float) -> np.ndarray:
    """Look at high power at each of `[N, 2]` rows and columns."""
    return lymphoid_at(slide, (pixels[:, ::-1] + 0.5) * mpp / slide.mpp)


@dataclass(frozen=True)
class _Search:
    """Looks for nodes at ever higher `_LEVELS` of haematoxylin."""

    slide: WholeSlide
    haematoxylin: np.ndarray
    mpp: float

    def nodes(
        self, within: shapely.Polygon, level: int, progress: Progress = no_progress
    ) -> list[shapely.Polygon]:
        bodies = with_progress(self._bodies(within, level), progress, _STAGE)
        return [node for body in bodies for node in self._nodes_of(body, level)]

    def _bodies(self, within: shapely.Polygon, level: int) -> list[shapely.Polygon]:
        if level == len(_LEVELS):
            return []
        stain, (top, left) = self._inside(within)
        lengths_px = (_THINNEST_UM / self.mpp, _WIDEST_TEAR_UM / self.mpp)
        bodies = bodies_in(stain > _LEVELS[level], stain > _DENSE, *lengths_px)
        return [translate(body, left, top) for body in bodies]

    def _nodes_of(self, body: shapely.Polygon, level: int) -> list[shapely.Polygon]:
        """The body itself if it is one node, and else the nodes within it."""
        px_per_mm2 = (1000 / self.mpp) ** 2
        stain, corner = self._inside(body)
        dense = np.argwhere(stain > _DENSE) + corner
        too_pale = len(dense) < min(_LEAST_LYMPHOID_MM2) * px_per_mm2
        if too_pale or body.area < _LEAST_MM2 * px_per_mm2:
            return []
        least_mm2 = np.interp(solidity(body), _SOLIDITIES, _LEAST_LYMPHOID_MM2)
        least_share = np.interp(solidity(body), _SOLIDITIES, _LEAST_LYMPHOID_SHARE)
        needed = max(least_mm2 * px_per_mm2, least_share * body.area) / len(dense)
        share = self._lymphoid_share(dense, min(needed, 1))
        if share < needed:
            return self.nodes(body, level + 1) if share else []
        return [body] if _is_round(body) else self._matted_nodes(body, level) or [body]

    def _matted_nodes(self, body: shapely.Polygon, level: int) -> list[shapely.Polygon]:
        """The round nodes that fill most of a ragged body, if there are several."""
        for higher in range(level + 1, len(_LEVELS)):
            parts = list(filter(_is_round, self._bodies(body, higher)))
            if len(parts) > 1 and sum(shapely.area(parts)) > body.area / 2:
                nodes = [node for part in parts for node in self._nodes_of(part, higher)]
                return nodes if len(nodes) > 1 else []
        return []

    def _lymphoid_share(self, pixels: np.ndarray, needed: float) -> float:
        """Sample the pixels until their lymphoid share is clearly above or below what is needed."""
        order = (np.arange(1, _MOST_SAMPLES + 1) * _GOLDEN_RATIO % 1 * len(pixels)).astype(int)
        hits = 0
        for count in range(_BATCH, _MOST_SAMPLES + 1, _BATCH):
            hits += _is_lymphoid(self.slide, pixels[order[count - _BATCH : count]], self.mpp).sum()
            if abs(math.sqrt(hits) - math.sqrt(needed * count)) > _CLEAR_LEAD:
                break
        return hits / count

    def _inside(self, shape: shapely.Polygon) -> tuple[np.ndarray, np.ndarray]:
        """The stain in a shape's box, 0 outside the shape, and the box's first row and column."""
        left, top, right, bottom = (max(0, round(each)) for each in shape.bounds)
        stain = self.haematoxylin[top:bottom, left:right]
        rows, columns = np.ogrid[: stain.shape[0], : stain.shape[1]]
        inside = shapely.contains_xy(shape, columns + left + 0.5, rows + top + 0.5)
        return stain * inside, np.array([top, left])


def _is_round(body: shapely.Polygon) -> bool:
    return solidity(body) >= _ROUND_SOLIDITY


def _outlines(
    bodies: list[shapely.Polygon], frame: shapely.Polygon, mpp: float
) -> list[shapely.Polygon]:
    """Each body with its hilum and capsule. One that lies in another's hilum is part of that."""
    filled = (closed(each, math.sqrt(each.convex_hull.area) / 2) for each in bodies)
    outlines: list[shapely.Polygon] = []
    for each in sorted(filled, key=shapely.area, reverse=True):
        whole = each.buffer(_CAPSULE_UM / mpp).simplify(0.6) & frame
        free = whole - shapely.MultiPolygon(outlines).buffer(0.5, quad_segs=1)
        if free.area > whole.area / 2:
            outlines.append(largest_part(free))
    return outlines
