"""Which pixels of a thumbnail are stained."""

import numpy as np
from scipy import ndimage

from ...base.settings import Tiling
from .filters import bands_of, local_maximum

_SPECK_UM2 = 40.0**2


def stain_of(pixels: np.ndarray) -> np.ndarray:
    """How far green lies below red or blue. Both stains absorb it, while shadows are neutral."""
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.maximum(red, blue).astype(np.int16) - green


def stained(
    thumbnail: np.ndarray, tiling: Tiling, tint: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Two masks: clearly stained, and at least faintly stained. `tint` is the glass's own stain."""
    clear, faint = (
        np.concatenate([stain_of(band) > tint + least for band in bands_of(thumbnail)])
        for least in (tiling.min_stain, tiling.faint_stain or tiling.min_stain)
    )
    return clear, faint


def without_specks(clear: np.ndarray, faint: np.ndarray, mpp: float) -> np.ndarray:
    """The faintly stained areas that hold more than a speck of clear stain."""
    # What is faint right beside what is clear is only the blur of its edge.
    return _with_enough_stain(clear & faint, faint, mpp) & (clear | ~local_maximum(clear, 3))


def _with_enough_stain(clear: np.ndarray, faint: np.ndarray, mpp: float) -> np.ndarray:
    labels, count = ndimage.label(faint, np.ones((3, 3)))
    bands = zip(bands_of(labels), bands_of(clear), strict=True)
    clear_px = sum(np.bincount(own[mask], minlength=count + 1) for own, mask in bands)
    return np.greater_equal(clear_px * mpp**2, _SPECK_UM2)[labels]


def between(mask: np.ndarray, reach: int) -> np.ndarray:
    """True where the mask lies within reach on two opposite sides."""
    half = reach // 2
    above, below, left, right = (
        ndimage.maximum_filter1d(mask, 2 * half + 1, axis, mode="constant", origin=shift)
        for axis in (0, 1)
        for shift in (half, -half)
    )
    return (above & below) | (left & right)
