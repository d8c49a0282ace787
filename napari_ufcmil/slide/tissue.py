"""Tissue detection, once per slide, on a thumbnail."""

import math

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from ..progress import Progress, silent
from ..settings import Tiling
from .slide import Slide

_CELL_PX = 16
_MAX_THUMBNAIL_PIXELS = 24_000_000
_BAND_PX = 2048
_SPECK_UM2 = 40.0**2
_GLASS_MIN_BRIGHTNESS, _GLASS_MAX_TINT, _GLASS_MAX_SPREAD = 190, 20, 4


def tissue_mask(thumbnail: np.ndarray, mpp: float, min_stain: float) -> np.ndarray:
    """True where an RGB thumbnail is more stained than its glass.

    Haematoxylin and eosin both absorb green; glass, shadows and black borders are neutral.
    """
    red, green, blue = np.moveaxis(thumbnail, -1, 0)
    stain = np.maximum(red, blue).astype(np.int16) - green
    mask = stain > _glass_tint(stain, thumbnail.min(axis=-1)) + min_stain
    components, _ = ndimage.label(mask, np.ones((3, 3)))
    large_enough = np.bincount(components.ravel()) * mpp**2 >= _SPECK_UM2
    return mask & large_enough[components]


def find_tissue(slide: Slide, tiling: Tiling, progress: Progress = silent) -> np.ndarray:
    """`[rows, columns]` of the finest level's grid: True for patches that hold tissue."""
    patch_um = tiling.patch_px * tiling.mpps[-1]
    patch_base_px = patch_um / slide.mpp
    columns, rows = (math.ceil(side / patch_base_px) for side in slide.size)
    cell_px = max(1, min(_CELL_PX, math.isqrt(_MAX_THUMBNAIL_PIXELS // (rows * columns))))
    mpp = patch_um / cell_px
    band_rows = max(1, int(_BAND_PX / patch_base_px))
    bands = []
    for row in range(0, rows, band_rows):
        progress("Finding tissue", row, rows)
        size = (columns * cell_px, min(band_rows, rows - row) * cell_px)
        bands.append(slide.read_region(0, row * patch_base_px, mpp, size))
    mask = tissue_mask(np.concatenate(bands), mpp, tiling.min_stain)
    share = mask.reshape(rows, cell_px, columns, cell_px).mean(axis=(1, 3))
    return share >= tiling.min_tissue_share


def _glass_tint(stain: np.ndarray, brightness: np.ndarray) -> float:
    """The stain value of the glass, or 0 if the image shows none.

    Otsu splits any image in two, even one that is all tissue. So its paler class counts as
    glass only if it looks like glass: bright, flat and nearly neutral.
    """
    scanned = (brightness < 254) & (brightness > 20)
    stain, brightness = stain[scanned], brightness[scanned]
    if not stain.size:
        return 0.0
    paler = stain <= threshold_otsu(stain)
    low, tint, high = np.percentile(stain[paler], (25, 50, 75))
    is_glass = (
        np.median(brightness[paler]) >= _GLASS_MIN_BRIGHTNESS
        and high - low <= _GLASS_MAX_SPREAD
        and tint <= _GLASS_MAX_TINT
    )
    return max(float(tint), 0.0) if is_glass else 0.0
