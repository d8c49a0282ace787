"""Correcting an alignment, or making one, from pairs of points that a reader has matched."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from ...base.errors import UfcmilError
from .mapping import Alignment, PieceMap
from .warp import Warp, bumps, fit_similarity, similarity, transformed

# A pair this near an earlier one, on either slide, is a second try at it.
_SAME_POINT_UM = 10
# Clicks are too rough to give a turn or a flip from points that spread less than this.
_LEAST_SPREAD_UM = 40
# After a correction that turns or scales by more than this, the automatic bend was of no use.
_MOST_CHANGE = 0.3
_EDGE_CELLS = 2


def with_matches(
    alignment: Alignment | None,
    matches: np.ndarray,
    fixed_mpp: float | None,
    moving_mpp: float | None,
) -> Alignment:
    """Make an alignment exact at each row of `matches`: fixed x and y, then moving x and y.

    One pair shifts its piece, two also turn and scale it, three can flip it, and more bend it.
    Other pieces stay. With no alignment to correct, the whole slide is one piece.
    """
    matches = np.asarray(matches, float).reshape(-1, 4)
    if not np.isfinite(matches).all():
        raise UfcmilError("A matching point is not a number. Match the points again.")
    fixed_mpp, moving_mpp = fixed_mpp or moving_mpp or 1.0, moving_mpp or fixed_mpp or 1.0
    if alignment is None:
        if not len(matches):
            raise UfcmilError("There is no alignment. Match at least one pair of points.")
        whole = PieceMap(np.zeros((1, 1), int), np.zeros((1, 1), bool), 100 / fixed_mpp)
        scale = fixed_mpp / moving_mpp
        alignment = Alignment((Warp(np.diag([scale, scale, 1])),), whole, whole)
    if not len(matches):
        return alignment
    pieces, warps = alignment.fixed.pieces_at(matches[:, :2]), list(alignment.warps)
    for piece in np.unique(pieces):
        pairs = _latest(matches[pieces == piece], fixed_mpp, moving_mpp)
        warps[piece] = _corrected(warps[piece], pairs, fixed_mpp, moving_mpp)
    fixed = alignment.fixed
    fixed = replace(fixed, matched=fixed.matched | np.isin(fixed.pieces, pieces))
    moving, left_behind = _with_partners(alignment.moving, matches[:, 2:], pieces, len(warps))
    return Alignment((*warps, *(alignment.warps[each] for each in left_behind)), fixed, moving)


def _latest(pairs: np.ndarray, fixed_mpp: float, moving_mpp: float) -> np.ndarray:
    """The pairs that no later one repeats."""
    apart_um = np.minimum(
        cdist(pairs[:, :2], pairs[:, :2]) * fixed_mpp,
        cdist(pairs[:, 2:], pairs[:, 2:]) * moving_mpp,
    )
    return pairs[~np.triu(apart_um < _SAME_POINT_UM, 1).any(1)]


def _corrected(warp: Warp, pairs: np.ndarray, fixed_mpp: float, moving_mpp: float) -> Warp:
    if warp.backwards:
        return _corrected(warp.inverse(), np.roll(pairs, 2, 1), moving_mpp, fixed_mpp).inverse()
    source, target = pairs[:, :2], pairs[:, 2:]
    warp = replace(warp, pins=np.zeros((0, 4)))
    change = _change(warp(source), target, moving_mpp)
    if np.linalg.norm(change[:2, :2] - np.eye(2), 2) > _MOST_CHANGE:
        warp = Warp(warp.matrix)
        change = _change(warp(source), target, moving_mpp)
    matrix = change @ warp.matrix
    missing = transformed(np.linalg.inv(matrix), target) - source - warp.bend(source)
    reach = max(float(np.linalg.norm(source.std(0))) / 2, _LEAST_SPREAD_UM / fixed_mpp)
    heights = np.linalg.lstsq(bumps(source, source, reach), missing)[0]
    return replace(warp, matrix=matrix, pins=np.hstack([source, heights]), reach=reach)


def _change(now: np.ndarray, wanted: np.ndarray, mpp: float) -> np.ndarray:
    """The simplest matrix that takes points from where they are to about where they are wanted."""
    along_um, across_um = mpp * np.minimum(_spreads(now), _spreads(wanted))
    shift = similarity(1, False, now.mean(0), wanted.mean(0))
    if along_um < _LEAST_SPREAD_UM:
        return shift
    plain, flipped = (fit_similarity(now, wanted, flip) for flip in (False, True))
    errors = [np.linalg.norm(transformed(each, now) - wanted) for each in (plain, flipped)]
    best = flipped if across_um >= _LEAST_SPREAD_UM and errors[1] < errors[0] / 2 else plain
    # Pairs that contradict each other can shrink the piece to nothing.
    return best if abs(np.linalg.det(best)) > 1e-6 else shift


def _spreads(points: np.ndarray) -> np.ndarray:
    """The standard deviations of points along their main axis, and across it."""
    centred = points - points.mean(0)
    return np.sqrt(np.linalg.eigvalsh(centred.T @ centred / len(points)).clip(0))[::-1]


def _with_partners(
    moving: PieceMap, points: np.ndarray, partners: np.ndarray, first_free: int
) -> tuple[PieceMap, list[int]]:
    """Give the tissue at each moving point the number of its partner on the fixed slide.

    Also returns the pieces that lost their partner. They are numbered anew from `first_free`.
    """
    before, (rows, columns) = moving.pieces, moving.cells(points)
    clicked = before[rows, columns].astype(int)
    for index, (row, column) in enumerate(zip(rows, columns, strict=True)):
        top, left = max(row - _EDGE_CELLS, 0), max(column - _EDGE_CELLS, 0)
        if partners[index] in before[top : row + _EDGE_CELLS + 1, left : column + _EDGE_CELLS + 1]:
            clicked[index] = partners[index]
    pieces, left_behind = before.astype(np.int32), sorted(set(partners) - set(clicked))
    for number, piece in enumerate(left_behind, first_free):
        pieces[before == piece] = number
    for piece in set(clicked):
        own, area = clicked == piece, before == piece
        if len(set(partners[own])) == 1:
            pieces[area] = partners[own][0]
        else:
            nearest = cdist(np.argwhere(area), np.column_stack([rows, columns])[own]).argmin(1)
            pieces[area] = partners[own][nearest]
    pieces[rows, columns] = partners
    matched = moving.matched | np.isin(pieces, partners)
    return replace(moving, pieces=pieces, matched=matched), left_behind
