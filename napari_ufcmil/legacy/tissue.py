"""The tissue detection of the first release, which its models were calibrated with.

It applies to a `Tiling` whose `detection` is 1. It takes dim glass for tissue, and keeps ink that
lies within tissue. Its results must not change.
"""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from ..base.settings import Tiling
from ..slide.tissue.filters import bands_of, brightest_channel, darkest_channel
from ..slide.tissue.patches import PatchClasses, patch_means
from ..slide.tissue.stain import between, stain_of, stained, without_specks

_STAINS = np.arange(-255, 256)
_SCANNED = np.arange(21, 254)  # brightnesses; a scanner fills what it skips with black or white
_GLASS_MIN_BRIGHTNESS, _GLASS_MAX_TINT, _GLASS_MAX_SPREAD = 190, 20, 4
# The range of green among neighbouring pixels, as a share of how dark it is.
_MOST_ROUGHNESS = 0.2
_LEAST_SMOOTH_SHARE = 0.35
_LEAST_UM2 = 150.0**2
_RIM_PX = 2
_WIDEST_STROKE_UM = 1200


def classify_patches(thumbnail: np.ndarray, cell_px: int, tiling: Tiling) -> PatchClasses:
    """The counterpart of `slide.tissue.patches.classify_patches`. No patch counts as obscured."""
    mask = tissue_mask(thumbnail, tiling.patch_um / cell_px, tiling)
    tissue = patch_means(mask, cell_px) >= tiling.min_tissue_share
    return PatchClasses(tissue, np.zeros(tissue.shape, np.uint8))


def tissue_mask(thumbnail: np.ndarray, mpp: float, tiling: Tiling) -> np.ndarray:
    """True where an RGB thumbnail is more stained than its glass."""
    clear, faint = stained(thumbnail, tiling, glass_tint(thumbnail))
    faint = _without_ink(faint, thumbnail, mpp) if tiling.drop_ink else faint
    return without_specks(clear, faint, mpp)


def _without_ink(mask: np.ndarray, thumbnail: np.ndarray, mpp: float) -> np.ndarray:
    """The mask less the ink on its glass. Ink or blood that lies amid tissue stays."""
    ink = _strokes(thumbnail, mpp)
    if not ink.any():
        return mask
    # At a stroke's rim, ink and glass mix to the colour of pale tissue.
    ink = ndimage.maximum_filter(ink, 2 * _RIM_PX + 1)
    tissue = mask & ~ink
    solid = ndimage.grey_opening(tissue, _RIM_PX + 2)
    return tissue | (mask & between(solid, round(_WIDEST_STROKE_UM / mpp)))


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
    brightest = brightest_channel(pixels)
    black = (brightest > 12) & (brightest < 70)
    return blue_or_green | red_or_orange | black


def _could_be_blood(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.int16)
    return (red - green >= 60) & (red - np.minimum(green, blue) < 145)


def _histogram(pixels: np.ndarray) -> np.ndarray:
    """How many pixels have each of `_STAINS` (rows) and each brightness (columns)."""
    bins = (stain_of(pixels).astype(np.intp) - _STAINS[0]) * 256 + darkest_channel(pixels)
    return np.bincount(bins.ravel(), minlength=len(_STAINS) * 256).reshape(-1, 256)


def glass_tint(thumbnail: np.ndarray) -> float:
    """The stain value of the glass, or 0 if the image shows none.

    Otsu splits any image in two, even one that is all tissue. So its paler class counts as
    glass only if it looks like glass: bright, flat and nearly neutral.
    """
    counts = sum(map(_histogram, bands_of(thumbnail)), np.zeros((len(_STAINS), 256), int))
    scanned = counts[:, _SCANNED]
    by_stain = scanned.sum(1)
    if not by_stain.any():
        return 0.0
    several = np.count_nonzero(by_stain) > 1
    paler = scanned[threshold_otsu(hist=(by_stain, _STAINS)) >= _STAINS] if several else scanned
    low, tint, high = _quartiles(_STAINS, paler.sum(1))
    is_glass = (
        _quartiles(_SCANNED, paler.sum(0))[1] >= _GLASS_MIN_BRIGHTNESS
        and high - low <= _GLASS_MAX_SPREAD
        and tint <= _GLASS_MAX_TINT
    )
    return max(float(tint), 0.0) if is_glass else 0.0


def _quartiles(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """As `np.percentile` would give for each value repeated so often."""
    ranks = np.array([0.25, 0.5, 0.75]) * (counts.sum() - 1)
    below, above = values[np.searchsorted(counts.cumsum(), [ranks // 1, np.ceil(ranks)], "right")]
    return below + (above - below) * (ranks % 1)
