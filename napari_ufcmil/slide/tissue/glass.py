"""Estimating the colour of a slide's glass, and white-balancing a picture by it."""

import numpy as np
from PIL import Image

from .filters import by_bands, darkest_channel, local_range

WHITE = 243
_SAMPLED_PIXELS = 2**19
# A scanner fills what it skips with black or white.
_DARKEST, _BRIGHTEST = 90, 253
_FLAT_RANGE, _LEAST_FLAT_SHARE = 5, 0.05
# Pale tissue lets nearly all red through, so glass that is dim may have a stronger pink cast.
_MOST_MAGENTA, _MOST_MAGENTA_IF_DIM, _DIM_RED = 20, 35, 215


def on_white_glass(picture: np.ndarray) -> np.ndarray:
    """White-balance an RGB picture by its glass. One that shows no glass is unchanged."""
    glass = glass_colour(picture)
    if glass is None:
        return picture
    # What the scanner filled with white must stay neutral, so nothing may exceed the glass by much.
    table = np.minimum(np.arange(256) * WHITE / glass[:, None], WHITE).round().astype(int)
    values = table.ravel().tolist()
    return by_bands(lambda band: np.asarray(Image.fromarray(band).point(values)), picture)


def glass_colour(picture: np.ndarray) -> np.ndarray | None:
    """The colour of what is flat, not pink, and brighter than the rest; None if nothing is."""
    step = max(1, int((picture[..., 0].size / _SAMPLED_PIXELS) ** 0.5))
    sample = picture[::step, ::step]
    red, green, blue = np.moveaxis(sample, -1, 0).astype(np.int16)
    darkest = darkest_channel(sample)
    scanned = (darkest >= _DARKEST) & (darkest <= _BRIGHTEST)
    flat = local_range(green, 5) <= _FLAT_RANGE
    most_magenta = np.where(red < _DIM_RED, _MOST_MAGENTA_IF_DIM, _MOST_MAGENTA)
    candidates = scanned & flat & ((red + blue) / 2 - green <= most_magenta)
    if not candidates.any() or candidates.sum() < _LEAST_FLAT_SHARE * scanned.sum():
        return None
    # Pale tissue and ink can be flat too, but glass is the brightest.
    bright = candidates & (green >= np.percentile(green[candidates], 90) - _FLAT_RANGE)
    glass, rest = np.median(sample[bright], 0), sample[scanned & ~flat]
    return None if len(rest) and (glass < np.median(rest, 0) - _FLAT_RANGE).any() else glass


def optical_density(picture: np.ndarray) -> np.ndarray:
    """`[3, H, W]`: how much red, green and blue is absorbed, in a picture on white glass."""
    table = np.log((WHITE + 4) / (np.arange(256, dtype=np.float32) + 4)).clip(0)
    return table[np.moveaxis(picture, -1, 0)]
