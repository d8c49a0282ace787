"""Which pixels of an immunostain hold a brown or red chromogen, by colour deconvolution.

A pixel's optical density is split into the slide's counterstain, grey, and the rest. The rest is
positive for brown and red, and not for carbon, dust, folds, or black, blue and green ink.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..tissue.glass import WHITE, glass_colour

MPP = 2.0
# Added to 8-bit values, since the colour of the darkest is mostly noise.
_FLARE = 6
# Green's weight in the chromogen, from the most violet counterstain to the bluest.
_GREEN_WEIGHTS = (0.35, 0.85)
_CELL_PX, _AROUND_PX, _GROWTH_PX = 2, 25, 14
# A pixel's answer depends on no pixel that is further away than this.
REACH_PX = 2 * _CELL_PX + _AROUND_PX // 2 + _GROWTH_PX
# The least density of chromogen in a cell. It rises by a share of any blush around the cell, and
# among grey pixels: carbon and ink are grey where they are thin, and DAB is brown there.
_LEAST, _BLUSH_SHARE, _AMONG_GREY = 0.07, 0.3, 0.5
_GREY, BLACK = 0.3, 1.2
# An edge is drawn at a share of the strongest stain nearby, and within this range of density.
_EDGE_SHARE, _EDGE = 0.35, (0.06, 0.3)
# Strong stain tints the stroma this far around it.
_HALO_UM = 300
# Black marker is a little violet. Under it, a cell must not be black, and must have this much
# chromogen for its density of red.
_MARKER, _STROKE_UM, _UNDER_MARKER = 0.7, 80, 0.3


@dataclass(frozen=True)
class Deconvolution:
    """A slide's colour of glass, and the weights of red, green and blue in its chromogen."""

    glass: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, overview: np.ndarray) -> "Deconvolution":
        """Take the glass and the counterstain from a low-power picture of the whole slide."""
        glass = glass_colour(overview)
        glass = np.full(3, WHITE) if glass is None else glass
        red, green, blue = _density(overview[::2, ::2], glass)
        # Blue ink absorbs much less green than red.
        counterstained = (red > 0.1) & (blue < 0.9 * red) & (green > 0.9 * red)
        cancelling = (red - blue)[counterstained] / (green - blue)[counterstained]
        least = np.quantile(cancelling, 0.25) if cancelling.size else 0
        weight = np.clip(least, *_GREEN_WEIGHTS)
        return cls(glass, np.array([-1, weight, 1 - weight], np.float32))

    def darkness(self, pixels: np.ndarray) -> np.ndarray:
        """The density of the most absorbed colour in each pixel of an RGB picture."""
        return _density(pixels, self.glass).max(0)

    def halo(self, overview: np.ndarray, mpp: float) -> np.ndarray:
        """The most chromogen that strong stain may have lent to each pixel of an overview."""
        chromogen = ndimage.uniform_filter(self._chromogen(_density(overview, self.glass)), 3)
        strongest = ndimage.maximum_filter(chromogen, 2 * round(_HALO_UM / mpp) + 1)
        return (_EDGE_SHARE * strongest).clip(0, max(_EDGE))

    def marker(self, overview: np.ndarray, mpp: float) -> np.ndarray:
        """True for an overview's strokes of black marker, which are broad, dark and not brown."""
        red, _, blue = density = _density(overview, self.glass)
        dark = density.min(0) > np.maximum(_MARKER, 0.7 * density.max(0))
        width_px = 2 * round(_STROKE_UM / mpp / 2) + 1
        labels = ndimage.label(ndimage.grey_opening(dark, width_px))[0]
        cool = np.bincount(labels.ravel(), (blue - 1.03 * red).ravel()) < 0
        return ndimage.maximum_filter(cool[labels] & (labels > 0), width_px)

    def stained(self, pixels: np.ndarray, halo: np.ndarray, marker: np.ndarray) -> np.ndarray:
        """True for the stained pixels of an RGB picture at `MPP`, given its `halo` and `marker`."""
        red, _, blue = density = _density(pixels, self.glass)
        chromogen = self._chromogen(density)
        smooth = ndimage.gaussian_filter(chromogen, _CELL_PX, truncate=2)
        if smooth.max() <= _LEAST:
            return np.zeros(smooth.shape, bool)
        grey = (red > _GREY) & (red < BLACK) & (blue > 0.92 * red) & (chromogen < 0.15 * red)
        among_grey = ndimage.uniform_filter(grey, _AROUND_PX, np.float32)
        blush = ndimage.uniform_filter(chromogen.clip(0), _AROUND_PX)
        cells = smooth > _LEAST + _BLUSH_SHARE * blush + _AMONG_GREY * among_grey
        edge = (_EDGE_SHARE * ndimage.maximum_filter(smooth, _AROUND_PX)).clip(*_EDGE)
        # A halo is diffuse, so a faint cell that stands alone within its reach still counts.
        tint = np.minimum(halo, 2 * blush)
        body = chromogen > np.maximum(edge, tint)
        body |= (red > BLACK) & (blue > 0.9 * red)  # strong DAB, if it has a brown fringe
        seeds = cells & body & (smooth > tint)
        if marker.any():
            depth = ndimage.uniform_filter(red, 4 * _CELL_PX)
            seeds &= ~marker | (depth < BLACK) & (smooth > _UNDER_MARKER * depth)
        return ndimage.binary_dilation(seeds, iterations=_GROWTH_PX, mask=body)

    def _chromogen(self, density: np.ndarray) -> np.ndarray:
        return np.einsum("c,cyx->yx", self.weights, density)


def _density(pixels: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """`[3, H, W]`: how much more red, green and blue is absorbed than by glass."""
    tables = np.log((glass[:, None] + _FLARE) / (np.arange(256) + _FLARE)).clip(0)
    return np.stack([each.take(pixels[..., n]) for n, each in enumerate(tables.astype(np.float32))])
