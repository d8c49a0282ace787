"""Aligning two sections of one block with no help."""

import numpy as np
from threadpoolctl import threadpool_limits

from ...base.errors import UfcmilError
from ...base.progress import Progress, no_progress
from ..slide import WholeSlide
from .mapping import Alignment, PieceMap
from .pairing import Pair, pair_pieces
from .section import SectionImage, nearest_label
from .warp import Warp

_WAY_OUT = "Check that they are sections of one block. If they are, match points by hand."


class AlignmentError(UfcmilError):
    """Two slides show no tissue that is surely the same."""


def align(fixed: WholeSlide, moving: WholeSlide, progress: Progress = no_progress) -> Alignment:
    """Find each piece of tissue of one slide on the other. The slides need state no scale."""
    start = f"{fixed.path} and {moving.path}: could not align them"
    first, second = SectionImage.read(fixed, progress), SectionImage.read(moving, progress)
    for slide, section in ((fixed, first), (moving, second)):
        if not section.pieces_of(section.cells).any():
            raise AlignmentError(f"{start}: no tissue was found on {slide.path.name}. {_WAY_OUT}")
    # The products are small, so threads that share one stall whenever another program takes a core.
    with threadpool_limits(1, "blas"):
        alignment = align_sections(first, second, progress)
    if alignment:
        return alignment
    raise AlignmentError(f"{start}: no tissue is surely the same on both. {_WAY_OUT}")


def align_sections(
    fixed: SectionImage, moving: SectionImage, progress: Progress
) -> Alignment | None:
    if not (pairs := pair_pieces(fixed, moving, progress)):
        return None
    warps = [pair.warp.between(fixed.to_base, moving.to_base) for pair in pairs]
    on_fixed = _piece_map(fixed, pairs, warps)
    on_moving = _piece_map(moving, [pair.inverted() for pair in pairs], warps)
    return Alignment(tuple(warps), on_fixed, on_moving)


def _piece_map(section: SectionImage, pairs: list[Pair], warps: list[Warp]) -> PieceMap:
    """Number a section's cells. Each unmatched piece adds the warp of its neighbour to `warps`."""
    labels = np.zeros(section.cells.shape, np.int16)
    for number, pair in reversed(list(enumerate(pairs, 1))):
        labels[pair.cells] = number
    neighbours, unmatched = nearest_label(labels), section.pieces_of(section.apart_from(labels > 0))
    for number in range(1, unmatched.max() + 1):
        own = unmatched == number
        warps.append(warps[int(np.bincount(neighbours[own]).argmax()) - 1])
        labels[own] = len(warps)
    pieces = nearest_label(labels) - 1
    x, y = section.corner.tolist()
    return PieceMap(pieces, pieces < len(pairs), section.cell_px * section.CELL, (x, y))
