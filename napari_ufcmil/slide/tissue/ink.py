"""Detecting marker ink, in a picture of about 16 µm/px with white glass."""

import numpy as np
from scipy import ndimage

from .filters import brightest_channel, by_bands, local_maximum, local_range
from .glass import optical_density

_LEAST_UM2 = 150.0**2
_FRINGE_UM = 300
# The range of green among neighbouring pixels, as a share of how dark it is.
_MOST_ROUGHNESS = 0.2
_UNSCANNED = 12
_REDDER_THAN_BLOOD, _PALE_RED = 145, 30


def find_ink(picture: np.ndarray, mpp: float) -> np.ndarray:
    """True for strokes: solid areas of a colour that H&E does not have, with their paler fringe."""
    coloured = by_bands(_has_inks_colour, picture)
    strokes = _strokes_among(ndimage.binary_opening(coloured, np.ones((3, 3))), picture, mpp)
    if not strokes.any():
        return strokes
    steps, tinted = max(1, round(_FRINGE_UM / mpp)), by_bands(_has_inks_tint, picture)
    grown = ndimage.binary_dilation(strokes, iterations=steps, mask=tinted | coloured)
    # At the very rim, ink and glass mix to the colour of pale tissue.
    return local_maximum(grown, 3)


def _has_inks_colour(picture: np.ndarray) -> np.ndarray:
    """Both stains absorb green most. Blue and green ink absorb red, and black ink absorbs all."""
    red, green, blue = density = optical_density(picture)
    least, most = density.min(0), density.max(0)
    cool, black = red - green > 0.06, (least > 0.7 * most) & (least > 0.85)
    deep_blue = (red > 0.85 * green) & (red - blue > 0.75)
    coloured = cool | deep_blue | black | _is_red(picture, _REDDER_THAN_BLOOD)
    return coloured & (brightest_channel(picture) > _UNSCANNED)


def _has_inks_tint(picture: np.ndarray) -> np.ndarray:
    red, green, blue = density = optical_density(picture)
    least, most = density.min(0), density.max(0)
    tinted = (most > 0.08) & ((red > 0.9 * green) | (least > 0.7 * most) | (least > 1.2))
    tinted |= (red > 0.78 * green) & (red - blue > 0.55)  # blue ink over dark tissue
    return tinted | _is_red(picture, _PALE_RED)


def _strokes_among(coloured: np.ndarray, picture: np.ndarray, mpp: float) -> np.ndarray:
    """The areas that are large, and too dark or too smooth to be counterstained cells."""
    labels, green = ndimage.label(coloured)[0][coloured], picture[..., 1]
    roughness = local_range(green, 3)[coloured]
    dark = optical_density(picture[coloured])[0] > 1.2
    inky = (roughness <= _MOST_ROUGHNESS * (255 - green[coloured])) | dark
    sizes = np.bincount(labels)
    kept = (np.bincount(labels, inky) >= 0.35 * sizes) & (sizes * mpp**2 >= _LEAST_UM2)
    strokes = np.zeros_like(coloured)
    strokes[coloured] = kept[labels]
    return strokes


def _is_red(picture: np.ndarray, least_lead: int) -> np.ndarray:
    """True for the pixels of an RGB picture that are red or orange, and not pink.

    Red must exceed the lower of green and blue by `least_lead`, in 8-bit values. Pink has more blue
    than green, so blue may lead green by only a quarter of what red does.
    """
    red, green, blue = np.moveaxis(picture, -1, 0).astype(np.int16)
    return (red - np.minimum(green, blue) >= least_lead) & (4 * (blue - green) <= red - green)
