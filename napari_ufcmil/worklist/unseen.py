"""What a reader should have looked at before calling a slide negative, and has not."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from skimage.segmentation import expand_labels

from ..base.errors import SlideError
from ..base.progress import Progress
from ..results.regions import place_regions
from ..results.result import Result
from ..results.warnings import WarningKind
from ..reviews.marks.findings import SlideNode, slide_nodes
from ..reviews.review import Review
from ..reviews.trail import Field, were_seen
from ..slide.decoder import Box
from ..slide.renderer import SlideRenderer
from ..slide.slide import WholeSlide, open_slide
from ..slide.tissue.deposits import join_patches
from ..slide.tissue.overview_areas import OVERVIEW_PX, dense_areas, left_out
from .checklist import Place, PlaceState, make_checklist

# An area counts as looked at once all of its points were on screen at this magnification.
LOOKED_AT_POWER, _MOST_POINTS = 4, 600
# Metastases begin in the sinus under a node's capsule, which is paler than the node.
_RIM_UM = 100
# Half of a dense area's points are on its rim, which lies outside the node.
_NODE_SHARE = 0.25
_LEAST_LEFT_OUT_MM2 = 0.02


class TargetKind(Enum):
    """The values are the words for one and for several."""

    PLACE = "place", "places"
    CLEARED_PLACE = "place that your marks cleared", "places that your marks cleared"
    NODE = "node", "nodes"
    DENSE = "dense area", "dense areas"
    UNASSESSED = "unassessed area", "unassessed areas"
    UNSCALED = "slide that has no scale to tell by", "slides that have no scale to tell by"


class Target(NamedTuple):
    """Something to look at, as `[K, 2]` (x, y) points spread over it, and its box, in base px."""

    kind: TargetKind
    points: np.ndarray
    box: Box


def dense_targets(slide: WholeSlide, renderer: SlideRenderer, progress: Progress) -> list[Target]:
    """The areas that are rich in nuclei. They owe nothing to a model, so a blind read has them."""
    if slide.scale.mpp is None or (picture := _overview(slide, renderer, progress)) is None:
        return []
    cell_base_px = slide.size[0] / picture.shape[1]
    areas = dense_areas(picture, slide.mpp * cell_base_px)
    areas = expand_labels(areas, _RIM_UM / (slide.mpp * cell_base_px))
    return list(_targets(TargetKind.DENSE, areas, cell_base_px))


@lru_cache(maxsize=256)
def node_target(node: SlideNode) -> Target:
    """A node, as points all over it and around its edge."""
    left, top, right, bottom = box = node.shape.bounds
    step = math.sqrt(node.shape.area / (_MOST_POINTS / 2))
    grid = np.mgrid[left:right:step, top:bottom:step].reshape(2, -1).T
    edge = shapely.get_coordinates(node.shape.segmentize(step))
    return Target(
        TargetKind.NODE, np.vstack([grid[shapely.contains_xy(node.shape, grid)], edge]), box
    )


def tissue_targets(nodes: Sequence[SlideNode], dense: Iterable[Target]) -> list[Target]:
    """The nodes, and the dense areas that are not mostly one of them."""
    tree = shapely.STRtree([each.shape for each in nodes])
    others = (
        each
        for each in dense
        if tree.query(shapely.points(each.points), "within").shape[1]
        < _NODE_SHARE * len(each.points)
    )
    return [*map(node_target, nodes), *others]


def unassessed_targets(
    slide: WholeSlide, renderer: SlideRenderer, result: Result, progress: Progress
) -> list[Target]:
    """What a result has as obscured or damaged, or took for glass though it is not blank."""
    finest, targets = result.tree[-1], list[Target]()
    if finest.obscured is not None:
        obscured = join_patches(finest.obscured > 0)
        targets += _targets(TargetKind.UNASSESSED, obscured, finest.size_base_px)
    if result.lost:
        damaged = shapely.get_parts(shapely.union_all(shapely.box(*np.transpose(result.lost))))
        for each in damaged:
            inside = shapely.get_coordinates(each.point_on_surface())
            targets.append(Target(TargetKind.UNASSESSED, inside, each.bounds))
    warned = result.has_warning(WarningKind.UNASSESSED_AREA)
    if warned and (picture := _overview(slide, renderer, progress)) is not None:
        cell_base_px = slide.size[0] / picture.shape[1]
        areas = join_patches(left_out(picture, slide.size, finest))
        least = _LEAST_LEFT_OUT_MM2 / (cell_base_px * slide.mpp / 1000) ** 2
        areas *= np.bincount(areas.ravel())[areas] >= least
        targets += _targets(TargetKind.UNASSESSED, areas, cell_base_px)
    return targets


def place_targets(places: Iterable[Place]) -> list[Target]:
    """The places that the reader has not decided on, each as its most suspicious point."""
    kinds = {PlaceState.OPEN: TargetKind.PLACE, PlaceState.CLEARED: TargetKind.CLEARED_PLACE}
    return [
        Target(kinds[each.state], np.array([each.region.peak]), each.region.square)
        for each in places
        if each.state in kinds
    ]


def unseen(targets: Sequence[Target], trail: Sequence[Field], mpp: float | None) -> list[Target]:
    """The targets that a trail has not covered, each with only the points that are left."""
    if mpp is None:
        return [Target(TargetKind.UNSCALED, np.zeros((0, 2)), (0, 0, 0, 0))]
    if not targets:
        return []
    points = np.concatenate([each.points for each in targets])
    seen = were_seen(points, trail, mpp, LOOKED_AT_POWER)
    parts = np.split(seen, np.cumsum([len(each.points) for each in targets])[:-1])
    return [
        target._replace(points=target.points[~own])
        for target, own in zip(targets, parts, strict=True)
        if not own.all()
    ]


def next_field(points: np.ndarray, size: tuple[float, float]) -> np.ndarray:
    """The centre of a field of that size with the topmost of `[K, 2]` points, and most others."""
    top = points[points[:, 1].argmin()]
    band = points[points[:, 1] <= top[1] + size[1]]
    lefts = band[(band[:, 0] <= top[0]) & (band[:, 0] >= top[0] - size[0]), :1]
    inside = (band[:, 0] >= lefts) & (band[:, 0] <= lefts + size[0])
    best = band[inside[inside.sum(1).argmax()]]
    return (best.min(0) + best.max(0)) / 2


def unseen_on_file(
    path: Path,
    mpp: float | None,
    review: Review,
    trail: Sequence[Field],
    load: Callable[[], Result | None],
    progress: Progress,
) -> list[Target]:
    """What is left on a slide that is not on screen. `load` gives its result, if it may be seen."""
    with open_slide(path, mpp) as slide:
        renderer = SlideRenderer(slide)
        targets = tissue_targets(
            slide_nodes(review.sections), dense_targets(slide, renderer, progress)
        )
        if result := load():
            targets += place_targets(make_checklist(place_regions(result), review))
            targets += unassessed_targets(slide, renderer, result, progress)
        return unseen(targets, trail, slide.scale.mpp)


def describe_unseen(targets: Sequence[Target]) -> str:
    """Count the targets in one line, which is empty if there are none."""
    counts = ((kind, sum(each.kind == kind for each in targets)) for kind in TargetKind)
    parts = [f"{count} {kind.value[count > 1]}" for kind, count in counts if count]
    return f"Not looked at: {', '.join(parts)}." if parts else ""


def _overview(slide: WholeSlide, renderer: SlideRenderer, progress: Progress) -> np.ndarray | None:
    try:
        return renderer.raw((0, 0, *slide.size), min(OVERVIEW_PX, max(slide.size)), progress)
    except SlideError:
        return None


def _targets(kind: TargetKind, areas: np.ndarray, cell_base_px: float) -> Iterator[Target]:
    for number, window in enumerate(ndimage.find_objects(areas), 1):
        if window:
            rows, columns = window
            cells = np.argwhere(areas[window] == number)[:, ::-1] + (columns.start, rows.start)
            # Half of the points are on the rim, so that no strip is left there.
            shuffled = np.random.default_rng(0).permutation(cells)
            inner = ndimage.binary_erosion(areas[window] == number)
            is_inner = inner[*(shuffled[:, ::-1] - (rows.start, columns.start)).T]
            halves = (shuffled[side][: _MOST_POINTS // 2] for side in (is_inner, ~is_inner))
            chosen = np.vstack([*halves])
            box = np.multiply((columns.start, rows.start, columns.stop, rows.stop), cell_base_px)
            yield Target(kind, (chosen + 0.5) * cell_base_px, tuple(box.tolist()))
