"""Filters of small windows, made of shifted slices. SciPy's take several times as long."""

from collections.abc import Callable
from functools import reduce

import numpy as np

_PIXELS_AT_ONCE = 2**20


def local_maximum(picture: np.ndarray, side: int) -> np.ndarray:
    """The greatest value in the square of an odd `side` around each pixel of `[H, W]`."""
    return _over_squares(np.maximum, picture, side)


def local_range(picture: np.ndarray, side: int) -> np.ndarray:
    """The greatest value less the least, in the squares of `local_maximum`."""
    return local_maximum(picture, side) - _over_squares(np.minimum, picture, side)


def brightest_channel(picture: np.ndarray) -> np.ndarray:
    return reduce(np.maximum, np.moveaxis(picture, -1, 0))


def darkest_channel(picture: np.ndarray) -> np.ndarray:
    return reduce(np.minimum, np.moveaxis(picture, -1, 0))


def _over_squares(join: np.ufunc, picture: np.ndarray, side: int) -> np.ndarray:
    (height, width), wide = picture.shape, np.pad(picture, side // 2, "edge")
    down = reduce(join, (wide[n : n + height] for n in range(side)))
    return reduce(join, (down[:, n : n + width] for n in range(side)))


def bands_of(picture: np.ndarray) -> list[np.ndarray]:
    """Split a picture into horizontal bands, to bound the memory of work on it."""
    return np.array_split(picture, -(-len(picture) * picture.shape[1] // _PIXELS_AT_ONCE))


def by_bands(of_pixels: Callable[[np.ndarray], np.ndarray], picture: np.ndarray) -> np.ndarray:
    """Apply a function that treats each pixel separately, to one band at a time."""
    return np.concatenate([of_pixels(band) for band in bands_of(picture)])
