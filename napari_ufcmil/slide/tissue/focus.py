"""Detecting out-of-focus tissue, in pictures of about 2 µm/px."""

import numpy as np
from scipy import ndimage

MPP = 2.0
_WINDOW_UM, _LEAST_UM2 = 100, 150.0**2
# Tissue in focus has about 0.65, and under a Gaussian blur of 2 µm about 0.28.
_BLURRED_RATIO = 0.35
_LEAST_CONTRAST, _NOISE = 3.0, 1.5
# The coarse curvature is of sums of three pixels.
_WEIGHTS = np.array([1, 3**2], np.float32)[:, None, None]


def sharpness(green: np.ndarray, cell_px: int) -> np.ndarray:
    """`[2, rows, columns]`: each cell's mean square curvature over one pixel, and over three."""
    wide = np.pad(green, 4, "symmetric").astype(np.int16)
    fine, coarse = both = np.zeros((2, *green.shape), np.float32)
    # Slices of whole numbers are several times faster than a filter.
    for along, turned in ((wide[:, 4:-4], np.asarray), (wide[4:-4].T, np.transpose)):
        threes = along[:-2] + along[1:-1] + along[2:]
        fine += np.square(turned(along[3:-5] + along[5:-3] - 2 * along[4:-4]), dtype=np.float32)
        coarse += np.square(turned(threes[:-6] + threes[6:] - 2 * threes[3:-3]), dtype=np.float32)
    rows = both.reshape(2, len(green) // cell_px, cell_px, -1).mean(2)
    return rows.reshape(*rows.shape[:2], -1, cell_px).mean(3) / _WEIGHTS


def find_blur(details: np.ndarray, tissue: np.ndarray, cell_um: float) -> np.ndarray:
    """True for cells of tissue that have coarse detail, but lack the fine detail to go with it.

    Tissue without any detail, such as colloid, counts only where it adjoins blurred tissue.
    """
    window = 2 * int(_WINDOW_UM / cell_um / 2) + 1
    fine, coarse = np.sqrt(ndimage.uniform_filter(details * tissue, (1, window, window)).clip(0))
    doubtful = tissue & (fine < np.hypot(_BLURRED_RATIO * coarse, _NOISE))
    blurred, labels = doubtful & (coarse > _LEAST_CONTRAST), ndimage.label(doubtful)[0]
    blurred_um2 = np.bincount(labels.ravel(), blurred.ravel()) * cell_um**2
    return doubtful & (blurred_um2 >= _LEAST_UM2)[labels]
