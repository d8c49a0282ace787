"""Aligning two sections of one block with no help."""

import numpy as np
from scipy import ndimage

from ...base.errors import UfcmilError
from ...base.progress import Progress, no_progress, with_progress
from ..slide import WholeSlide
from ..tissue.glass import on_white_glass, optical_density
from .mapping import Alignment, PieceMap
from .warp import Warp, similarity, transformed

_STAGE = "Aligning the slides"
_LEAST_OVERLAP = 0.8


class AlignmentError(UfcmilError):
    """Two slides show no tissue that is surely the same."""


def align(fixed: WholeSlide, moving: WholeSlide, progress: Progress = no_progress) -> Alignment:
    """Find the turn, flip and scale that lay the tissue of one slide on that of the other."""
    (source, _, source_px), (target, mask, target_px) = _tissue(fixed), _tissue(moving)
    best, best_overlap = np.eye(3), 0.0
    if len(source) and len(target):
        scale = (len(target) / len(source)) ** 0.5 * target_px / source_px
        for degrees in with_progress(range(0, 720, 2), progress, _STAGE):
            factor = scale * np.exp(1j * np.radians(degrees))
            matrix = similarity(factor, degrees >= 360, source.mean(0), target.mean(0))
            cells = (transformed(matrix, source) / target_px - 0.5).T[::-1]
            if (overlap := ndimage.map_coordinates(mask, cells, order=0).mean()) > best_overlap:
                best, best_overlap = matrix, overlap
    if best_overlap < _LEAST_OVERLAP:
        raise AlignmentError(
            f"{fixed.path} and {moving.path}: could not align them, since no tissue is surely the "
            "same on both. Check that they are sections of one block, or match points by hand."
        )
    whole = PieceMap(np.zeros((1, 1), np.uint8), np.ones((1, 1), bool), source_px)
    return Alignment((Warp(best),), whole, whole)


def _tissue(slide: WholeSlide) -> tuple[np.ndarray, np.ndarray, float]:
    cell_px = max(slide.size) / 256
    width, height = (max(1, int(side / cell_px)) for side in slide.size)
    picture = on_white_glass(slide.read_downsampled(0, 0, cell_px, (width, height)))
    mask = optical_density(picture).max(0) > 0.06
    return (np.argwhere(mask)[:, ::-1] + 0.5) * cell_px, mask, cell_px
