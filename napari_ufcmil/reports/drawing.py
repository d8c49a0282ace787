"""Maps and outlines drawn onto pictures of a slide, for the report and the tour."""

from collections.abc import Sequence

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont
from shapely.geometry.base import BaseGeometry

from ..base.progress import Progress, no_progress
from ..results.regions import Region
from ..results.result import Result
from ..reviews.review import RULER_COLOUR, Review
from ..reviews.strokes import COLOURS
from ..slide.decoder import Box
from ..slide.renderer import SlideRenderer
from .patch_maps import OBSCURED_RGB, UNFAMILIAR_RGB, PatchMap, unfamiliar_grid

_HATCH_PX, _CROSS_PX, _HORIZONTAL_PX = 16, 5, 4
_HATCH_GREY = 150
_CHOSEN_PX = 720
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
    regions: Sequence[Region] = (),
    review: Review | None = None,
    numbered: bool = False,
) -> np.ndarray:
    """Draw regions, and a review's outlines and rulers, on a picture of `box` of the slide."""
    image = Image.fromarray(picture)
    draw, scale = ImageDraw.Draw(image), image.width / (box[2] - box[0])
    width, digit = max(2, max(image.size) // 160), max(image.size) / 18
    font = ImageFont.load_default(digit)

    def draw_line(points: np.ndarray, colour: str) -> None:
        path = ((points - box[:2]) * scale).ravel().tolist()
        draw.line(path, "white", width + 2)
        draw.line(path, colour, width)

    for number, region in enumerate(regions, 1):
        for ring in _rings(region.outline):
            draw_line(ring, "black")
        if numbered:
            left, top = (np.array(region.outline.bounds[:2]) - box[:2]) * scale
            # Above the region, which may be smaller than its number.
            place = (min(left, image.width - digit), max(top - 1.2 * digit, 0))
            draw.text(place, str(number), "white", font, stroke_width=4, stroke_fill="black")
    for ruler in review.rulers if review else ():
        draw_line(np.reshape(ruler, (2, 2)), RULER_COLOUR)
    for stroke in review.all_strokes if review else ():
        for ring in _rings(stroke.shape):
            draw_line(ring, COLOURS[stroke.kind])
    return np.asarray(image)


def region_picture(
    pictures: SlideRenderer, region: Region, side_px: int, progress: Progress = no_progress
) -> np.ndarray:
    """Return a square picture of a region, with its outline."""
    return with_outlines(pictures.shown(region.square, side_px, progress), region.square, [region])


def chosen_picture(pictures: SlideRenderer, box: Box, review: Review) -> np.ndarray:
    """Return a view that a reader chose for the report, with the review's outlines and rulers."""
    return with_outlines(pictures.shown(box, _CHOSEN_PX), box, review=review)


def _rings(shape: BaseGeometry) -> list[np.ndarray]:
    return [*map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape)))]
