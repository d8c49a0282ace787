"""Deciding which pieces of two sections are the same tissue.

One fit, of the whole or of a piece, must be sure by itself. It tells the scale and where the other
pieces should lie, so they need less evidence. `python -m benchmarks alignment` checks the limits.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...base.progress import Progress
from .fitting import Fit, PieceFitter
from .search import STAGE, Discs, Likenesses, as_points
from .section import SectionImage, nearest_label
from .warp import Warp, is_flip, scale_of

# The evidence that a fit needs: by itself; at the scale that the files state; at the scale and
# flip of the pieces already matched; and where those pieces say that it should lie.
_ALONE, _AS_STATED, _LIKE_OTHERS, _IN_PLACE = 54, 48, 44, 32
# A piece that claims tissue which another has matched must be a copy of it, and nearly as good.
_COPY_SHARE = 0.5
_SAME_SCALE, _OTHER_SCALE = 1.15, 1.3
_MOST_SUPPORT, _SUPPORT_WEIGHT = 20, 0.5
_PROPOSALS, _PIECES_TRIED_ALONE, _MOST_SEARCHES, _MOST_PIECES = 3, 6, 10, 40
# Textures that correlate this well somewhere in a piece should do so all over it.
_CLOSE_SECTIONS = 0.5
# As shares of a piece: the least area that can part from it, and the radii of its discs.
_LEAST_PART, _PIECE_RADII = 0.04, np.array([0.4, 0.7])


@dataclass(frozen=True, eq=False)
class Pair:
    """A matched piece: its warp, its `cells` on the source, and their `image` on the target."""

    warp: Warp
    evidence: float
    cells: np.ndarray
    image: np.ndarray

    def inverted(self) -> "Pair":
        return Pair(self.warp.inverse(), self.evidence, self.image, self.cells)


class _Guide(NamedTuple):
    """A fit of some `tissue`, which tells where the tissue near it should lie."""

    warp: Warp
    tissue: np.ndarray

    @property
    def scale(self) -> float:
        return scale_of(self.warp.similarity_at(self.tissue))


@dataclass(eq=False)
class _Piece:
    fitter: PieceFitter
    fits: list[Fit] = field(default_factory=list)

    @property
    def evidence(self) -> float:
        return max((fit.evidence for fit in self.fits), default=0)


def pair_pieces(fixed: SectionImage, moving: SectionImage, progress: Progress) -> list[Pair]:
    """The pieces that are surely on both sections, with warps from fixed to moving."""
    for swapped, likenesses in _searches(fixed, moving, progress):
        sections = (moving, fixed) if swapped else (fixed, moving)
        first = _Pairing(*sections, likenesses, progress)
        if (guide := first.anchor()) and (pairs := first.settle([], guide)):
            second = _Pairing(*sections[::-1], likenesses.inverted(), progress)
            pairs = second.settle([pair.inverted() for pair in pairs])
            return pairs if swapped else [pair.inverted() for pair in pairs]
    return []


def _searches(
    fixed: SectionImage, moving: SectionImage, progress: Progress
) -> Iterator[tuple[bool, Likenesses]]:
    """Each attempt in turn: whether it looks for the moving section on the fixed, and its leads."""
    likenesses = Likenesses.everywhere(fixed, moving, progress)
    # A part is more easily found in a whole than a whole in a part.
    swapped = fixed.area * scale_of(next(likenesses.proposals())[1]) ** 2 > moving.area
    for each in (swapped, not swapped):
        yield each, likenesses.inverted() if each else likenesses
    scale = fixed.mpp / moving.mpp if fixed.mpp and moving.mpp else fixed.cell_px / moving.cell_px
    swapped = fixed.area * scale**2 > moving.area
    part, whole = (moving, fixed) if swapped else (fixed, moving)
    yield swapped, Likenesses.within(part, whole, progress)


class _Pairing:
    """Finds the source's pieces on the target."""

    def __init__(
        self, source: SectionImage, target: SectionImage, likenesses: Likenesses, progress: Progress
    ) -> None:
        self.source, self.target, self.progress = source, target, progress
        self.likenesses = likenesses
        self.waiting: list[_Piece] = []
        self.searches_left = _MOST_SEARCHES

    def anchor(self) -> _Guide | None:
        """The surest fit of the whole or of one piece, if it is sure enough by itself."""
        source, target = self.source, self.target
        self.waiting = self._pieces(source.cells)
        tried = self.waiting[:_PIECES_TRIED_ALONE]
        if len(tried) > 1:
            tried.insert(0, _Piece(PieceFitter(source, target, np.ones_like(source.cells))))
        stated = source.mpp and target.mpp and source.mpp / target.mpp
        best, best_margin = None, 0.0
        for piece in tried:
            self._try_proposals(piece, self.likenesses)
            for fit in piece.fits:
                guide = _Guide(fit.warp, piece.fitter.tissue)
                as_stated = stated and _ratio(guide.scale, stated) < _SAME_SCALE
                margin = fit.evidence - (_AS_STATED if as_stated else _ALONE)
                if margin > best_margin:
                    best, best_margin = guide, margin
            if best_margin > _ALONE:
                break
        return best

    def settle(self, pairs: list[Pair], anchor: _Guide | None = None) -> list[Pair]:
        """Add a pair for each piece that has none yet and can be found."""
        pairs, source = list(pairs), self.source
        guides = [_Guide(pair.warp, source.centres(pair.cells)) for pair in pairs]
        if anchor:
            guides.insert(0, anchor)
        else:
            self.waiting = self._pieces(source.apart_from(np.any([p.cells for p in pairs], 0)))
        self.waiting.sort(key=lambda piece: -piece.evidence)
        for piece in islice(self.waiting, _MOST_PIECES):  # parts that do not fit join the queue
            fit = self._find(piece, guides, pairs)
            if fit and (pair := self._pair(piece.fitter, fit)):
                pairs.append(pair)
                guides.append(_Guide(pair.warp, source.centres(pair.cells)))
        return pairs

    def _pieces(self, tissue: np.ndarray) -> list[_Piece]:
        """The separate pieces of some of the tissue, from the largest."""
        labels = self.source.pieces_of(tissue)
        zones = nearest_label(np.where(self.source.cells & ~tissue, -1, labels))
        numbers = range(1, min(labels.max(), _MOST_PIECES) + 1)
        return [_Piece(PieceFitter(self.source, self.target, zones == n)) for n in numbers]

    def _try_proposals(self, piece: _Piece, likenesses: Likenesses) -> None:
        own = piece.fitter.zone[self.source.cells_of(as_points(likenesses.source))]
        most = 0.0
        for support, matrix in islice(likenesses.where(own).proposals(), _PROPOSALS):
            most = max(most, support)
            if piece.evidence > _ALONE and support < most / 4:
                break
            self.progress(STAGE, 0, 0)
            warp, evidence = piece.fitter.trial(matrix)
            piece.fits.append(Fit(warp, evidence + _SUPPORT_WEIGHT * min(support, _MOST_SUPPORT)))

    def _find(self, piece: _Piece, guides: list[_Guide], pairs: list[Pair]) -> Fit | None:
        """Try the likenesses and where the other pieces lie, and then a search for this piece."""
        self.progress(STAGE, 0, 0)
        fitter, scale, centre = piece.fitter, guides[0].scale, piece.fitter.tissue.mean(0)
        nearest = np.argmin([np.abs(each.tissue - centre).sum(1).min() for each in guides])
        expected = [guides[n].warp.similarity_at(fitter.tissue) for n in sorted({0, int(nearest)})]
        taken = np.zeros(self.target.cells.shape)
        for pair in pairs:
            taken[pair.image] = pair.evidence

        def margin(fit: Fit) -> float:
            matrix = fit.warp.similarity_at(fitter.tissue)
            if _ratio(scale_of(matrix), scale) > _OTHER_SCALE:
                return -np.inf
            if rival := np.median(taken[self.target.cells_of(fit.warp(fitter.tissue[::5]))]):
                return fit.evidence - max(_AS_STATED, _COPY_SHARE * rival)
            if any(_lies_as(matrix, each, fitter) for each in expected):
                return fit.evidence - _IN_PLACE
            same_side_up = is_flip(matrix) == is_flip(expected[0])
            return fit.evidence - (_LIKE_OTHERS if same_side_up else _ALONE)

        if not piece.fits:
            like = np.abs(np.log(np.abs(self.likenesses.factor) / scale)) < np.log(_OTHER_SCALE)
            self._try_proposals(piece, self.likenesses.where(like))
        piece.fits += [fitter.trial(matrix) for matrix in expected]
        if max(map(margin, piece.fits)) <= 0 and self.searches_left:
            self.searches_left -= 1
            self._try_proposals(piece, self._search(fitter, scale, taken == 0))
        best = max(piece.fits, key=margin)
        return best if margin(best) > 0 else None

    def _search(self, piece: PieceFitter, scale: float, free: np.ndarray) -> Likenesses:
        """Look for one piece, at a known scale, in the target's `free` cells."""
        radii, free = piece.size * _PIECE_RADII, free & self.target.cells
        # If no room is left on the target, this can only be a further copy of a matched piece.
        area = free if free.sum() > 0.3 * len(piece.tissue) * scale**2 else None
        few = Discs.cover(self.source, radii, 8, dense=False, area=piece.cells)
        many = Discs.cover(self.target, radii * scale, 1500, dense=True, area=area)
        return Likenesses.between(few, many, self.progress)

    def _pair(self, piece: PieceFitter, fit: Fit) -> Pair | None:
        """Refine a fit. Any large part that it does not explain waits as a piece of its own."""
        source, target = self.source, self.target
        warp = piece.refined(fit.warp)
        self.progress(STAGE, 0, 0)
        cells = piece.cells & ~_unexplained(piece, warp)
        if not source.pieces_of(cells).any():
            return None
        if (rest := piece.cells & ~cells).any():
            self.waiting += self._pieces(rest)
            zone = piece.zone & (nearest_label(cells + 2 * rest) == 1)
            warp = PieceFitter(source, target, zone).refined(fit.warp)
        warp = warp.straightened(source.centres(cells))
        image = _image(warp, cells, source, target)
        return Pair(warp, fit.evidence, cells, image) if image.sum() > 1 else None


def _unexplained(piece: PieceFitter, warp: Warp) -> np.ndarray:
    """The cells of a piece's large parts that land on glass, or on tissue that looks different."""
    target, moved, likeness = piece.target, warp(piece.tissue), piece.likeness(warp)
    fits = ndimage.maximum_filter(target.cells, 5)[target.cells_of(moved)]
    if fits.any() and (good := np.percentile(likeness[fits], 75)) > _CLOSE_SECTIONS:
        fits = (likeness > 0.7 * good) | (fits & (likeness > 0.3 * good))
    wrong = np.zeros_like(piece.cells)
    wrong[piece.cells] = ~(fits & target.shows(moved))
    solid = ndimage.binary_opening(wrong, iterations=2)
    parts = piece.source.pieces_of(solid, _LEAST_PART * len(moved)) > 0
    return ndimage.binary_dilation(parts, iterations=3, mask=wrong)


def _image(warp: Warp, cells: np.ndarray, source: SectionImage, target: SectionImage) -> np.ndarray:
    """The target's cells of tissue on which these cells of the source land."""
    moved, points = warp(source.centres(cells)), target.centres(target.cells)
    margin = 2 * target.CELL * max(scale_of(warp.matrix), 1)
    near = points[((points > moved.min(0) - margin) & (points < moved.max(0) + margin)).all(1)]
    back, image = warp.inverse()(near), np.zeros_like(target.cells)
    image[target.cells_of(near)] = cells[source.cells_of(back)] & source.shows(back)
    return image


def _lies_as(matrix: np.ndarray, expected: np.ndarray, piece: PieceFitter) -> bool:
    apart = piece.tissue @ (matrix - expected)[:2, :2].T + (matrix - expected)[:2, 2]
    return bool(np.linalg.norm(apart, axis=1).mean() < 0.25 * piece.size * scale_of(expected))


def _ratio(first: float, second: float) -> float:
    return max(first / second, second / first)
