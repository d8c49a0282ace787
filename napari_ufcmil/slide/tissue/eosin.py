"""Detects tissue without eosin, which an encoder that was tuned with stain jitter cannot do."""

import numpy as np

from ...base.errors import SlideError
from ..slide import WholeSlide
from ..tree import PatchLevel
from .glass import optical_density

SAMPLED_PATCHES, _SIDE_PX = 64, 48
# Eosin absorbs green most. Haematoxylin absorbs red nearly as much, and DAB absorbs blue most.
_MIN_DENSITY, _LEAD_OVER_RED = 0.35, 0.07
# The H&E of the atlas and OCELOT has 79% of such pixels or more, and DAB stains 5% or less.
_MIN_SHARE = 0.4


def lacks_eosin(pixels: np.ndarray) -> bool:
    """Whether the stained ones among `[..., 3]` RGB pixels are mostly neither pink nor purple."""
    density = optical_density(pixels.reshape(-1, 3))
    red, green, blue = density[:, density.sum(0) > _MIN_DENSITY]
    with_eosin = (green - red > _LEAD_OVER_RED * (red + green + blue)) & (green > blue)
    return bool(with_eosin.sum() < _MIN_SHARE * len(with_eosin))


def slide_lacks_eosin(slide: WholeSlide, finest: PatchLevel) -> bool:
    """Apply `lacks_eosin` to a sample of patches from all over a slide's tissue."""
    corners = finest.boxes()[finest.tissue, :2]
    places = [(x, y, finest.mpp) for x, y in corners[:: -(-len(corners) // SAMPLED_PATCHES)]]
    try:
        return lacks_eosin(slide.read_patches(places, (_SIDE_PX, _SIDE_PX)))
    except SlideError:  # guided zoom may have passed over what cannot be decoded
        return False
