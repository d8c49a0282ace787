"""Samples small fields from all over a slide's tissue, at a scale that shows nuclei."""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from ..slide import WholeSlide
from ..tissue.filters import brightest_channel
from ..tissue.glass import glass_colour, on_white_glass, optical_density
from ..tissue.ink import find_ink

FIELDS, FIELD_PX = 96, 48
STAINED_DENSITY = 0.2  # summed over red, green and blue
_FIELD_MPP, _COARSEST_FOR_NUCLEI_MPP = 1.0, 2.5
_PICTURE_PX, _UNKNOWN_PICTURE_MPP = 512, 40
_UNSCANNED = 40
_MOST_COARSEST_PIXELS, _LATTICE = 8192**2, 20


class Fields(NamedTuple):
    """Fields as `[N, height, width, 3]` RGB `pixels`, with the colour of the glass if any shows."""

    pixels: np.ndarray
    glass: np.ndarray | None = None
    show_nuclei: bool = True


def sample_fields(slide: WholeSlide) -> Fields:
    """Return fields that are evenly spread over what is stained, apart from marker ink."""
    slide, mpp = slide.tolerating_damage()[0], slide.scale.mpp
    show_nuclei = mpp is not None and mpp <= _COARSEST_FOR_NUCLEI_MPP
    if np.prod(slide.source.info.level_sizes[-1]) > _MOST_COARSEST_PIXELS:
        # Without a pyramid, a picture of the whole slide would take minutes.
        across, down = ((np.arange(_LATTICE) + 0.5) * side / _LATTICE for side in slide.size)
        pixels = _read(slide, product(down, across))
        return Fields(pixels, glass_colour(np.concatenate(pixels)), show_nuclei)
    step = max(1, max(slide.size) / _PICTURE_PX)
    width, height = (max(1, int(side / step)) for side in slide.size)
    picture = slide.read_quickly().read_downsampled(0, 0, step, (width, height))
    white = on_white_glass(picture)
    stained = (optical_density(white).sum(0) > STAINED_DENSITY) & (
        brightest_channel(white) > _UNSCANNED
    )
    places = np.argwhere(stained & ~find_ink(white, step * mpp if mpp else _UNKNOWN_PICTURE_MPP))
    chosen = np.linspace(0, len(places), min(FIELDS, len(places)), endpoint=False, dtype=int)
    return Fields(_read(slide, (places[chosen] + 0.5) * step), glass_colour(picture), show_nuclei)


def _read(slide: WholeSlide, centres: Iterable[Iterable[float]]) -> np.ndarray:
    """Read a field around each (y, x) in base pixels."""
    downsample = max(1, _FIELD_MPP / (slide.scale.mpp or _FIELD_MPP))
    half, size = FIELD_PX * downsample / 2, (FIELD_PX, FIELD_PX)
    # What lies outside the slide is white, and would pass for its brightest colour.
    last = np.subtract(slide.size, 2 * half).clip(0)
    corners = (np.clip((x - half, y - half), 0, last) for y, x in centres)
    pixels = [slide.read_downsampled(x, y, downsample, size) for x, y in corners]
    return np.array(pixels, np.uint8).reshape(-1, *size, 3)
