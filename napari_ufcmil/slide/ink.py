"""Marker ink on a thumbnail. Dropping tissue is far worse than keeping ink: in doubt it stays."""

import numpy as np
from scipy import ndimage

# The range of green among neighbouring pixels, as a share of how dark it is.
_MOST_ROUGHNESS = 0.2
_LEAST_SMOOTH_SHARE = 0.35
_LEAST_UM2 = 150.0**2
_RIM_PX = 2
_WIDEST_STROKE_UM = 1200


def without_ink(stained: np.ndarray, thumbnail: np.ndarray, mpp: float) -> np.ndarray:
    """The mask less the ink on its glass. Ink or blood that lies amid tissue stays."""
    ink = _strokes(thumbnail, mpp)
    if not ink.any():
        return stained
    # At a stroke's rim, ink and glass mix to the colour of pale tissue.
    ink = ndimage.maximum_filter(ink, 2 * _RIM_PX + 1)
    tissue = stained & ~ink
    solid = ndimage.grey_opening(tissue, _RIM_PX + 2)
    reach = round(_WIDEST_STROKE_UM / mpp)
    return tissue | (stained & (_between(solid, 0, reach) | _between(solid, 1, reach)))


def _between(mask: np.ndarray, axis: int, reach: int) -> np.ndarray:
    """True where the mask lies within reach on both sides."""
    before, after = (
        ndimage.maximum_filter1d(mask, 2 * (reach // 2) + 1, axis, mode="constant", origin=shift)
        for shift in (reach // 2, -(reach // 2))
    )
    return before & after


def _strokes(thumbnail: np.ndarray, mpp: float) -> np.ndarray:
    """Patches of a colour that H&E does not have, and without the texture that cells give."""
    bands = np.array_split(thumbnail, -(-len(thumbnail) // 256))
    coloured = np.concatenate([_has_ink_colour(band) for band in bands])
    if not coloured.any():
        return coloured
    green = thumbnail[..., 1]
    roughness = ndimage.morphological_gradient(green, 3)[coloured]
    smooth = roughness <= _MOST_ROUGHNESS * (255 - green[coloured])
    smooth &= np.concatenate([~_could_be_blood(band) for band in bands])[coloured]
    labels = ndimage.label(coloured)[0][coloured]
    sizes = np.bincount(labels)
    is_smooth = np.bincount(labels, smooth) >= _LEAST_SMOOTH_SHARE * sizes
    coloured[coloured.copy()] = (is_smooth & (sizes * mpp**2 >= _LEAST_UM2))[labels]
    return coloured


def _has_ink_colour(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.int16)
    blue_or_green = (green - red >= 12) | (blue - np.maximum(red, green) >= 90)
    red_or_orange = (red - green >= 60) & (4 * (blue - green) <= red - green)
    # Darker still is what a scanner did not scan.
    black = (pixels.max(-1) > 12) & (pixels.max(-1) < 70)
    return blue_or_green | red_or_orange | black


def _could_be_blood(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.int16)
    return (red - green >= 60) & (red - np.minimum(green, blue) < 145)
