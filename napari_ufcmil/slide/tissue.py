"""Tissue detection, once per slide, on a thumbnail."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from ..base import limits
from ..base.errors import SlideError
from ..base.progress import Progress, silent
from ..base.settings import Tiling
from .ink import without_ink
from .slide import Slide

_CELL_PX = 16
_MAX_THUMBNAIL_PIXELS = 24_000_000
_BAND_PX = 2048
_READERS = 2
_PIXELS_AT_ONCE = 2**20
_STAINS = np.arange(-255, 256)
_SCANNED = np.arange(21, 254)  # brightnesses; a scanner fills what it skips with black or white
_SPECK_UM2 = 40.0**2
_GLASS_MIN_BRIGHTNESS, _GLASS_MAX_TINT, _GLASS_MAX_SPREAD = 190, 20, 4


def tissue_mask(thumbnail: np.ndarray, mpp: float, tiling: Tiling) -> np.ndarray:
    """True where an RGB thumbnail is more stained than its glass.

    Haematoxylin and eosin both absorb green; glass, shadows and black borders are neutral.
    """
    bands = np.array_split(thumbnail, -(-thumbnail[..., 0].size // _PIXELS_AT_ONCE))
    counts = sum(map(_histogram, bands), np.zeros((len(_STAINS), 256), int))
    tint = _glass_tint(counts)
    clear, mask = (
        np.concatenate([_stain(band) > tint + least for band in bands])
        for least in (tiling.min_stain, tiling.faint_stain or tiling.min_stain)
    )
    if tiling.drop_ink:
        mask = without_ink(mask, thumbnail, mpp)
    components = ndimage.label(mask, np.ones((3, 3)))[0][mask]
    mask[mask.copy()] = (np.bincount(components, clear[mask]) * mpp**2 >= _SPECK_UM2)[components]
    # What is faint right beside what is clear is only the blur of its edge.
    return mask & (clear | ~ndimage.maximum_filter(clear, 3))


def grid_shape(slide: Slide, tiling: Tiling) -> tuple[int, int]:
    """The (rows, columns) of the finest level."""
    patch_base_px = tiling.patch_px * tiling.mpps[-1] / slide.mpp
    columns, rows = (math.ceil(side / patch_base_px) for side in slide.size)
    cells = math.prod(side + -side % tiling.span(0) for side in (rows, columns))
    if cells > limits.GRID_CELLS:
        raise SlideError(
            f"{slide.path}: at {slide.mpp:.3g} µm/px it spans {cells:,} patches of "
            f"{tiling.patch_px} px, and the limit is {limits.GRID_CELLS:,}. Check its scale, or "
            "use larger patches."
        )
    return rows, columns


def find_tissue(slide: Slide, tiling: Tiling, progress: Progress = silent) -> np.ndarray:
    """`[rows, columns]` of the finest level's grid: True for patches that hold tissue."""
    patch_um = tiling.patch_px * tiling.mpps[-1]
    patch_base_px = patch_um / slide.mpp
    rows, columns = grid_shape(slide, tiling)
    cell_px = max(1, min(_CELL_PX, math.isqrt(_MAX_THUMBNAIL_PIXELS // (rows * columns))))
    mpp = patch_um / cell_px
    band_rows = max(1, int(_BAND_PX / patch_base_px))
    thumbnail = np.empty((rows * cell_px, columns * cell_px, 3), np.uint8)

    def read_band(row: int) -> None:
        band = thumbnail[row * cell_px : (row + band_rows) * cell_px]
        band[:] = slide.read_region(0, row * patch_base_px, mpp, (band.shape[1], len(band)))

    starts, pool = range(0, rows, band_rows), ThreadPoolExecutor(_READERS, "ufcmil-reader")
    try:
        for row, band_read in [(row, pool.submit(read_band, row)) for row in starts]:
            progress("Finding tissue", row, rows)
            band_read.result()
    finally:
        pool.shutdown(cancel_futures=True)
    mask = tissue_mask(thumbnail, mpp, tiling)
    share = mask.reshape(rows, cell_px, columns, cell_px).mean(axis=(1, 3))
    return share >= tiling.min_tissue_share


def _stain(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.maximum(red, blue).astype(np.int16) - green


def _histogram(pixels: np.ndarray) -> np.ndarray:
    """How many pixels have each of `_STAINS` (rows) and each brightness (columns)."""
    brightness = reduce(np.minimum, np.moveaxis(pixels, -1, 0))
    bins = (_stain(pixels).astype(np.intp) - _STAINS[0]) * 256 + brightness
    return np.bincount(bins.ravel(), minlength=len(_STAINS) * 256).reshape(-1, 256)


def _glass_tint(counts: np.ndarray) -> float:
    """The stain value of the glass, or 0 if the image shows none.

    Otsu splits any image in two, even one that is all tissue. So its paler class counts as
    glass only if it looks like glass: bright, flat and nearly neutral.
    """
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
