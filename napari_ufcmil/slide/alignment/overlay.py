"""A picture by which to check an alignment."""

import numpy as np
from PIL import Image, ImageDraw

from ...base.progress import Progress
from ..slide import WholeSlide
from ..tissue.glass import WHITE, optical_density
from .mapping import Alignment
from .section import read_picture, sample
from .warp import scale_of

_PANEL_PX, _CAPTION_PX, _HATCH_PX = 800, 28, 10
_MOST_MOVING_PX = 2400
_CAPTIONS = ("Fixed", "Moving, aligned. Hatched: not matched", "Fixed in magenta, moving in green")


def overlay(
    alignment: Alignment, fixed: WholeSlide, moving: WholeSlide, progress: Progress
) -> Image.Image:
    """Three panels: the fixed slide, the moving slide carried onto it, and both in two colours."""
    cell_px, corner = max(fixed.size) / _PANEL_PX, np.zeros(2)
    first = read_picture(fixed, corner, np.array(fixed.size), cell_px, progress)
    height, width = first.shape[:2]
    rows, columns = np.indices((height, width)).reshape(2, -1)
    points = (np.column_stack([columns, rows]) + 0.5) * cell_px
    scale = scale_of(alignment.affine_near(points.mean(0), cell_px))
    moving_px = max(cell_px * scale, max(moving.size) / _MOST_MOVING_PX)
    source = read_picture(moving, corner, np.array(moving.size), moving_px, progress)
    carried = alignment.to_moving(points)
    second = sample(np.moveaxis(source, -1, 0).astype(np.float32, order="C"), carried, moving_px).T
    unmatched = ~alignment.covers(points)
    second[unmatched | (carried < 0).any(1) | (carried > moving.size).any(1)] = WHITE
    second = second.astype(np.uint8).reshape(first.shape)
    magenta, green = _paleness(first), _paleness(second)
    panels = [first, second, np.dstack([green, magenta, green])]
    for panel in panels[1:]:
        panel[(unmatched & ((rows + columns) % _HATCH_PX == 0)).reshape(height, width)] = 128
    step = max(width, _PANEL_PX // 2) + _HATCH_PX
    picture = Image.new("RGB", (3 * step - _HATCH_PX, height + _CAPTION_PX), "white")
    for number, (panel, caption) in enumerate(zip(panels, _CAPTIONS, strict=True)):
        picture.paste(Image.fromarray(panel), (number * step, _CAPTION_PX))
        ImageDraw.Draw(picture).text((number * step + 4, 4), caption, "black", font_size=18)
    return picture


def _paleness(picture: np.ndarray) -> np.ndarray:
    """A grey picture in which any stain is about as dark."""
    density = optical_density(picture).max(0)
    usual = np.median(np.append(density[density > 0.05], 0.1))
    return (255 * np.exp(-0.9 * density / usual)).astype(np.uint8)
