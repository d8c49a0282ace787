"""A straight line that a reader has measured."""

import math

import shapely

from ...base import units

# Both ends, x and y, in base pixels
Ruler = tuple[float, float, float, float]
RULER_COLOUR = "#00502f"


def ruler_px(ruler: Ruler) -> float:
    return math.dist(ruler[:2], ruler[2:])


def ruler_length(ruler: Ruler, mpp: float | None) -> str:
    pixels = ruler_px(ruler)
    return units.format_length(pixels * mpp) if mpp else f"{pixels:.0f} px"


def ruler_line(ruler: Ruler) -> shapely.LineString:
    return shapely.LineString([ruler[:2], ruler[2:]])
