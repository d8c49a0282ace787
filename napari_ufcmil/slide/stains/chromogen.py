"""Which pixels of an immunostain hold a brown or red chromogen."""

import numpy as np
from scipy import ndimage

MPP = 2.0
# A row of a deconvolution matrix: black and a purple haematoxylin both have none of it.
_CHROMOGEN = np.array([-1, 0.35, 0.65], np.float32)
_LEAST, _SHARE_OF_RED = 0.2, 0.15


def stained_pixels(pixels: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """True for the stained pixels of an RGB picture at `MPP`, whose glass has the given colour."""
    density = np.log((glass.astype(np.float32) + 4) / (pixels + np.float32(4)))
    chromogen = ndimage.gaussian_filter(density @ _CHROMOGEN, 0.7)
    return chromogen > np.maximum(_LEAST, _SHARE_OF_RED * density[..., 0])
