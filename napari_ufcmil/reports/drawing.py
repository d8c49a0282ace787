"""Maps and outlines drawn onto pictures of a slide, for reports."""

from collections.abc import Collection, Sequence

import numpy as np
from shapely.geometry.base import BaseGeometry

from ..results.result import Result
from ..reviews.marks.findings import DEPOSIT_COLOUR, NODE_COLOUR, slide_nodes
from ..reviews.marks.rulers import RULER_COLOUR, Ruler, ruler_length, ruler_line, ruler_px
from ..reviews.marks.strokes import COLOURS
from ..reviews.review import Review
from ..slide.decoder import Box
from ..slide.renderer import SlideRenderer
from .patch_maps import OBSCURED_RGB, UNFAMILIAR_RGB, PatchMap, unfamiliar_grid
from .sketch import Sketch

_HATCH_PX, _CROSS_PX, _HORIZONTAL_PX = 16, 5, 4
_HATCH_GREY = 150
_LARGE_PX = 1000
_DOT_PX, _DOT_GREY = 8, 50


def with_map(picture: np.ndarray, result: Result, patch_map: PatchMap) -> np.ndarray:
    """Draw a map over an `[H, W, 3]` picture of the whole slide.

    What was not assessed gets diagonal lines, what is unfamiliar horizontal ones, what is obscured
    crossed ones, and what was not zoomed dots.
    """
    shape, slide_size, finest = picture.shape[:2], result.slide.size, result.tree[-1]
    rgba = patch_map.level.to_picture(patch_map.rgba(), shape, slide_size)
    alpha = rgba[..., 3:]
    mixed = np.rint(255 * rgba[..., :3] * alpha + picture * (1 - alpha)).astype(np.uint8)
    stripes = np.indices(shape).sum(0) % _HATCH_PX == 0
    assessed = patch_map.level.to_picture(patch_map.level.assessed, shape, slide_size)
    mixed[stripes & ~assessed] = _HATCH_GREY
    if (grid := unfamiliar_grid(result)) is not None:
        unfamiliar = finest.to_picture(grid, shape, slide_size)
        lined = np.arange(len(picture)) % _HORIZONTAL_PX == 0
        mixed[unfamiliar & lined[:, None]] = UNFAMILIAR_RGB
    if patch_map.inherited is not None:
        inherited = patch_map.level.to_picture(patch_map.inherited, shape, slide_size)
        mixed[inherited & (np.indices(inherited.shape) % _DOT_PX < 2).all(0)] = _DOT_GREY
    if finest.obscured is not None:
        obscured = finest.to_picture(finest.obscured, shape, slide_size) > 0
        crossed = (np.indices(obscured.shape) % _CROSS_PX == 0).any(0)
        mixed[obscured] = np.where(crossed[..., None], OBSCURED_RGB, picture)[obscured]
    return mixed


def with_outlines(
    picture: np.ndarray,
    box: Box,
    mpp: float | None,
    regions: Sequence[BaseGeometry] = (),
    review: Review | None = None,
    outside: Collection[Ruler] = (),
    numbered: bool = False,
) -> np.ndarray:
    """Draw outlines, a review's findings and a scale bar on a picture of `box` of the slide.

    The deposits whose rulers are `outside` the nodes are black.
    """
    sketch, review = Sketch(picture, box), review or Review()
    nodes = slide_nodes(review.sections)
    colours = {e: "black" if e.ruler in outside else DEPOSIT_COLOUR for e in review.deposits}
    for node in nodes:
        sketch.outline(node.shape, NODE_COLOUR)
    for stroke in review.unmeasured_strokes:
        sketch.outline(stroke.shape, COLOURS[stroke.kind])
    for outline in regions:
        sketch.outline(outline, "black")
    for deposit in review.deposits:
        sketch.outline(deposit.outline, colours[deposit])
    if mpp:
        sketch.scale_bar(mpp)
    sketch.keep_clear([*(each.shape for each in review.deposits), *map(ruler_line, review.rulers)])
    for node in nodes:
        sketch.label_above(node.shape, f"Node {node.number}", NODE_COLOUR)
    for number, outline in enumerate(regions if numbered else (), 1):
        sketch.label_above(outline, str(number), "black")
    for deposit in sorted(review.deposits, key=lambda each: -ruler_px(each.ruler)):
        sketch.ruler(deposit.ruler, deposit.describe_size(mpp), colours[deposit])
    for ruler in review.rulers:
        sketch.ruler(ruler, ruler_length(ruler, mpp), RULER_COLOUR)
    return np.asarray(sketch.image)


def marked_picture(
    pictures: SlideRenderer, box: Box, mpp: float | None, review: Review, outside: Collection[Ruler]
) -> np.ndarray:
    """Return a large picture of a part of the slide, with a review's findings."""
    return with_outlines(pictures.shown(box, _LARGE_PX), box, mpp, (), review, outside)
