"""How much of a slide is not blank, and yet was left out as glass."""

import numpy as np

from .tree import PatchLevel

PICTURE_PX = 1024
_DARKER_THAN_GLASS = 30
_DARKEST_GLASS = 200
# Some scanners fill what they did not scan with black.
_BLACK = 20
_LEAST_MM2, _LEAST_SHARE = 0.02, 0.03


def unassessed_warning(
    picture: np.ndarray, size: tuple[int, int], mpp: float, finest: PatchLevel
) -> str | None:
    """Warn of what was left out, from an RGB picture of a slide of `size` base pixels."""
    brightness = picture.min(-1)
    assessed = finest.to_picture(finest.assessed, picture.shape[:2], size)
    scanned = ~assessed & (picture.max(-1) > _BLACK)
    bright = brightness[scanned & (brightness >= _DARKEST_GLASS)]
    glass = np.median(bright) if bright.size else 255
    missed = np.count_nonzero(scanned & (brightness < glass - _DARKER_THAN_GLASS))
    area_mm2 = missed / assessed.size * size[0] * size[1] * (mpp / 1000) ** 2
    if area_mm2 < _LEAST_MM2 or missed < _LEAST_SHARE * assessed.sum():
        return None
    return (
        f"About {float(f'{area_mm2:.2g}'):g} mm² that is not blank was not assessed. "
        "It may be pale tissue, ink or dirt: look at it."
    )
