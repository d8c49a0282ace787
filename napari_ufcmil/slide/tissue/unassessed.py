"""What a reader should know of a slide's tissue mask: what it left out, and wrongly took in."""

from collections.abc import Iterator

import numpy as np

from ...base.settings import Tiling
from ..tree import PatchLevel
from .first import glass_tint
from .glass import glass_colour, on_white_glass
from .ink import find_ink
from .stain import stain_of

PICTURE_PX = 1024
MAY_BE_TISSUE = "It may be pale tissue, ink or dirt: look at it."
_DARKER_THAN_GLASS = 30
_DARKEST_GLASS = 200
# Some scanners fill what they did not scan with black.
_BLACK = 20
_LEAST_MM2, _LEAST_SHARE = 0.02, 0.03
_TRAIN_AGAIN = "A model that is trained with this release would not."


def mask_warnings(
    picture: np.ndarray, size: tuple[int, int], mpp: float, finest: PatchLevel, tiling: Tiling
) -> Iterator[str]:
    """Compare the mask with an RGB picture of the slide, which has `size` base pixels."""
    shape, white = picture.shape[:2], on_white_glass(picture)
    assessed, picture_mpp = (
        finest.to_picture(finest.assessed, shape, size),
        mpp * size[0] / shape[1],
    )

    def notable(mask: np.ndarray) -> str:
        mm2 = mask.sum() * (picture_mpp / 1000) ** 2
        small = mm2 < _LEAST_MM2 or mask.sum() < _LEAST_SHARE * assessed.sum()
        return "" if small else f"{float(f'{mm2:.2g}'):g} mm²"

    brightness, left_out = white.min(-1), ~assessed & (picture.max(-1) > _BLACK)
    if finest.obscured is not None:
        left_out &= finest.to_picture(finest.obscured, shape, size) == 0
    bright = brightness[left_out & (brightness >= _DARKEST_GLASS)]
    glass = np.median(bright) if bright.size else 255
    if missed := notable(left_out & (brightness < glass - _DARKER_THAN_GLASS)):
        yield f"About {missed} that is not blank was not assessed. {MAY_BE_TISSUE}"
    if tiling.detection > 1:
        return
    colour = glass_colour(picture)
    if colour is not None and stain_of(colour) > glass_tint(picture) + tiling.min_stain:
        yield f"This model takes the slide's tinted glass for tissue. {_TRAIN_AGAIN}"
    if inked := notable(assessed & find_ink(white, picture_mpp)):
        yield f"This model scores about {inked} of ink as tissue. {_TRAIN_AGAIN}"
