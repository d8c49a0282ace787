"""Formatting lengths, areas, magnifications and scores, and the size classes of deposits."""

import math
from bisect import bisect_left

# By the usual convention, a 10x objective gives 1 µm per pixel.
POWER_AT_1_MPP = 10
# The greatest extents of isolated tumour cells and of a micrometastasis, each inclusive.
ISOLATED_CELLS_UM, MICROMETASTASIS_UM = 200, 2000
SIZE_CLASSES = ("up to 0.2 mm", "0.2 to 2 mm", "over 2 mm")
# Pixels times a scale can exceed a limit by floating point's error alone.
_NOISE_UM = 1e-9
_OBJECTIVES = (2.5, 5, 10, 20, 40)  # scanners' pixels miss these by a few percent


def format_magnification(mpp: float) -> str:
    """Format a µm/px as an objective's magnification, such as "20x"."""
    value = POWER_AT_1_MPP / mpp
    value = next((each for each in _OBJECTIVES if abs(value / each - 1) < 0.04), value)
    return f"{value:.2g}x" if value < 10 else f"{value:.0f}x"


def size_class(microns: float) -> str:
    """Which of `SIZE_CLASSES` a deposit with this greatest extent is in."""
    limits = (ISOLATED_CELLS_UM, MICROMETASTASIS_UM)
    return SIZE_CLASSES[bisect_left(limits, microns - _NOISE_UM)]


def format_length(microns: float) -> str:
    """Format a length in µm or mm. The rounding keeps its size class."""
    if microns < 10:
        return f"{microns:.1f} µm"
    whole = _whole_microns(microns)
    if whole < 1000:
        return f"{whole} µm"
    decimals = 2 if size_class(round(whole, -1)) == size_class(whole) else 3
    return f"{whole / 1000:.{decimals}f} mm"


def format_size(microns: float) -> str:
    """Format a deposit's size, always in mm. The rounding keeps its size class."""
    whole = _whole_microns(microns)
    least = 1 if whole > MICROMETASTASIS_UM else 2 if whole >= 10 else 3
    decimals = next(
        n for n in range(least, 4) if size_class(round(whole, n - 3)) == size_class(whole)
    )
    return f"{round(whole, decimals - 3) / 1000:.{decimals}f} mm"


def millimetres(microns: float) -> float:
    """A length in mm for a table, to the µm. The rounding keeps its size class."""
    return _whole_microns(microns) / 1000


def square_millimetres(area_px: float, mpp: float) -> float:
    return area_px * (mpp / 1000) ** 2


def _whole_microns(microns: float) -> int:
    """Round to whole µm, but upwards where rounding down would change the size class."""
    nearest = round(microns)
    return nearest + (size_class(nearest) != size_class(microns))


def format_score(value: float) -> str:
    """Format a probability, but never as 0.00 or 1.00, which would read as certainty."""
    if 0.01 <= value <= 0.99:
        return f"{value:.2f}"
    return "<0.01" if value < 0.01 else ">0.99"


def format_area(mm2: float) -> str:
    """Format an area in mm²."""
    return f"{mm2:.2g} mm²" if mm2 < 10 else f"{mm2:.0f} mm²"


def round_length(most: float) -> float:
    """The length of a scale bar: 1, 2 or 5 times a power of ten, and no more than `most`."""
    decade = 10.0 ** math.floor(math.log10(most))
    return max(step * decade for step in (1, 2, 5) if step * decade <= most)
