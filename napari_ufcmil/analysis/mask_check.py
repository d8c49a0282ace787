"""Checks a slide's tissue mask against its overview: what it left out, and wrongly took in."""

from collections.abc import Iterator

import numpy as np

from ..base.errors import SlideError
from ..base.progress import Progress
from ..base.settings import Tiling
from ..legacy.tissue import glass_tint
from ..results.warnings import ResultWarning, WarningKind
from ..slide.renderer import SlideRenderer
from ..slide.slide import WholeSlide
from ..slide.tissue.glass import glass_colour, on_white_glass
from ..slide.tissue.ink import find_ink
from ..slide.tissue.overview_areas import OVERVIEW_PX, left_out
from ..slide.tissue.stain import stain_of
from ..slide.tree import PatchLevel

# A smaller area, or a smaller share of the assessed tissue, is not reported.
_MIN_MM2, _MIN_SHARE = 0.02, 0.03


def check_mask(
    slide: WholeSlide, finest: PatchLevel, tiling: Tiling, progress: Progress
) -> tuple[ResultWarning, ...]:
    """Return the warnings about the tissue that `tiling` found on a slide."""
    try:
        picture = SlideRenderer(slide).raw((0, 0, *slide.size), OVERVIEW_PX, progress)
    except SlideError:
        return (ResultWarning(WarningKind.NO_OVERVIEW),)
    return tuple(mask_warnings(picture, slide.size, slide.mpp, finest, tiling))


def mask_warnings(
    picture: np.ndarray, size: tuple[int, int], mpp: float, finest: PatchLevel, tiling: Tiling
) -> Iterator[ResultWarning]:
    """Compare the mask with an `[H, W, 3]` picture of a slide of `size` base pixels at `mpp`."""
    shape, white = picture.shape[:2], on_white_glass(picture)
    assessed = finest.to_picture(finest.assessed, shape, size)
    picture_mpp = mpp * size[0] / shape[1]

    def notable_mm2(mask: np.ndarray) -> float:
        """Return a mask's area to two significant digits, or 0 if it is small."""
        mm2 = mask.sum() * (picture_mpp / 1000) ** 2
        small = mm2 < _MIN_MM2 or mask.sum() < _MIN_SHARE * assessed.sum()
        return 0 if small else float(f"{mm2:.2g}")

    if missed := notable_mm2(left_out(picture, size, finest)):
        yield ResultWarning(WarningKind.UNASSESSED_AREA, (missed,))
    if tiling.detection > 1:  # only the first release's detector makes the mistakes below
        return
    colour = glass_colour(picture)
    if colour is not None and stain_of(colour) > glass_tint(picture) + tiling.min_stain:
        yield ResultWarning(WarningKind.TINTED_GLASS)
    if inked := notable_mm2(assessed & find_ink(white, picture_mpp)):
        yield ResultWarning(WarningKind.INK_AS_TISSUE, (inked,))
