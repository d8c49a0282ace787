"""Detecting tissue folds, in a picture of about 16 µm/px with white glass."""

import numpy as np
from scipy import ndimage
from skimage.measure import regionprops

from .glass import optical_density

_AROUND_UM = 1200
_STAINED, _LEAST_DENSITY = 0.15, 0.65
_LEAST_RATIO = 1.6
# In the red density's share of the green, which haematoxylin raises and blood lowers.
_MOST_HUE_SHIFT = 0.12
_LEAST_LENGTH_UM, _LEAST_WIDTH_UM, _LEAST_ELONGATION = 550, 40, 3.5


def find_folds(picture: np.ndarray, tissue: np.ndarray, mpp: float) -> np.ndarray:
    """True for folds: straight bands with the hue of the tissue around them, but twice as dense.

    Cartilage, blood and crowded nuclei are dense too, but differ in hue or in shape.
    """
    red, green = ndimage.uniform_filter(optical_density(picture)[:2], (1, 3, 3))
    stained, side = tissue & (green > _STAINED), round(_AROUND_UM / mpp)
    dense = np.zeros_like(stained)
    for ratio in (1.4, _LEAST_RATIO):  # a fold must not count among its own surroundings
        around = stained & ~dense
        weight = ndimage.uniform_filter(around.astype(np.float32), side)
        usual = ndimage.uniform_filter(green * around, side) / weight.clip(1e-3)
        dense = stained & (weight > 0.1) & (green > np.maximum(ratio * usual, _LEAST_DENSITY))
    del weight, usual
    folds, labels = np.zeros_like(dense), ndimage.label(dense, np.ones((3, 3)))[0]
    least_px = _LEAST_LENGTH_UM * _LEAST_WIDTH_UM / mpp**2
    labels[np.bincount(labels.ravel())[labels] < least_px] = 0
    for band in regionprops(labels):
        length = band.axis_major_length
        if length < max(_LEAST_LENGTH_UM / mpp, _LEAST_ELONGATION * band.axis_minor_length):
            continue
        near = tuple(slice(max(each.start - 8, 0), each.stop + 8) for each in band.slice)
        inside = labels[near] == band.label
        beside = ndimage.maximum_filter(inside, 17) & around[near]
        hues = [
            red[near][part].sum() / green[near][part].sum(initial=1e-6) for part in (inside, beside)
        ]
        if abs(hues[0] - hues[1]) <= _MOST_HUE_SHIFT:
            folds[near] |= inside
    return folds
