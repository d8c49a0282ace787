"""Finding the lymph nodes on an H&E slide, from its image alone."""

import contourpy
import numpy as np
import shapely

from ...base.progress import Progress, no_progress
from ..renderer import SlideRenderer
from ..slide import WholeSlide
from .overview_areas import OVERVIEW_PX, dense_areas


def find_nodes(slide: WholeSlide, progress: Progress = no_progress) -> list[shapely.Polygon]:
    """The outline of each node in base pixels, in reading order. No two of them overlap."""
    picture = SlideRenderer(slide).raw((0, 0, *slide.size), OVERVIEW_PX, progress)
    downsample = max(slide.size) / OVERVIEW_PX
    areas = dense_areas(picture, downsample * slide.mpp)
    nodes = []
    for number in range(1, areas.max() + 1):
        lines = contourpy.contour_generator(z=np.pad(areas == number, 1)).lines(0.5)
        outline = shapely.Polygon(max(map(np.asarray, lines), key=len) - 0.5).simplify(1)
        nodes.append(shapely.transform(outline, lambda points: points * downsample))
    return _in_reading_order(nodes)


def _in_reading_order(nodes: list[shapely.Polygon]) -> list[shapely.Polygon]:
    """Sort into rows. A row has the nodes whose centres are above the foot of its highest one."""
    left, ordered = sorted(nodes, key=lambda node: node.centroid.y), []
    while left:
        foot = left[0].bounds[3]
        row = [node for node in left if node.centroid.y <= foot]
        ordered += sorted(row, key=lambda node: node.centroid.x)
        left = left[len(row) :]
    return ordered
