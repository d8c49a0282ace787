"""Chooses the tiles that are scored finely, first those that could change a size class."""

import numpy as np
from scipy import ndimage

from ..base.units import ISOLATED_CELLS_UM, MICROMETASTASIS_UM
from ..results import ruling
from ..results.fine_scores import REACH_PATCHES, around_corners
from ..results.places import PLACE_THRESHOLD, find_places
from ..results.result import Result
from ..slide.tissue.deposits import TOUCHING

# Beside a place, a patch with this probability may hold more of its deposit.
_DOUBTFUL = 0.05
_ANGLES = np.linspace(0, np.pi, 12, endpoint=False)


def tiles_by_priority(result: Result) -> np.ndarray:
    """Return the `[M, 2]` corners of the tiles worth scoring: places' edges, then by doubt."""
    finest, lesion = result.tree[-1], result.patch_scores(-1)
    places, scores = (
        find_places(finest, lesion, ruling.flagged(result)).grid,
        finest.to_grid(lesion, 0),
    )
    reached = ndimage.binary_dilation(places > 0, TOUCHING, REACH_PATCHES, scores > _DOUBTFUL)
    corners = np.argwhere(ndimage.maximum_filter(np.pad(reached, (0, 1)), 2))
    beside = around_corners(ndimage.maximum_filter(places > 0, 3))[*corners.T].any((1, 2))
    numbers, scores = (around_corners(each)[*corners.T].reshape(-1, 4) for each in (places, scores))
    probable = scores > PLACE_THRESHOLD
    on_edge = numbers.any(1) & ~numbers.all(1) | probable.any(1) & ~probable.all(1)
    edge, own = corners[on_edge], numbers[on_edge].max(1)
    needed_um = _change_needed_um(edge * finest.size_base_px * result.slide.mpp, own)
    sureness = np.abs(scores[~on_edge] - PLACE_THRESHOLD).min(1)
    rest = corners[~on_edge][np.lexsort((sureness, ~beside[~on_edge]))]
    return np.concatenate([edge[np.lexsort((own, needed_um.round()))], rest]).astype(np.int32)


def _change_needed_um(points_um: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How far each point of a place's edge is from ending its ruler, and that from a limit."""
    along = points_um @ np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    lowest = np.full((places.max(initial=0) + 1, len(_ANGLES)), np.inf)
    highest = -lowest
    np.minimum.at(lowest, places, along)
    np.maximum.at(highest, places, along)
    lowest, highest = lowest[places], highest[places]
    extent, reach = (highest - lowest).max(1), np.maximum(along - lowest, highest - along).max(1)
    to_limit = np.minimum(abs(extent - ISOLATED_CELLS_UM), abs(extent - MICROMETASTASIS_UM))
    return extent - reach + to_limit
