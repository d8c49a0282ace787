"""Keeping an alignment in a file, with the points that a reader matched."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, FiniteFloat

from ...base.file_format import Arrays, Format
from ..slide import WholeSlide
from .mapping import Alignment, PieceMap
from .matches import with_matches
from .warp import Warp

ALIGNMENT_SUFFIX = ".safetensors"
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Point = tuple[FiniteFloat, FiniteFloat]
_SIDES = ("fixed", "moving")


@dataclass(frozen=True)
class AlignedSlide:
    """One of the two slides. Its `size` is in base pixels, and its `mpp` may be unknown."""

    name: str
    size: tuple[int, int]
    fingerprint: str
    mpp: _Positive | None = None

    @classmethod
    def of(cls, slide: WholeSlide, fingerprint: str) -> Self:
        return cls(slide.path.name, slide.size, fingerprint, slide.scale.mpp)


@dataclass(frozen=True, eq=False)
class KeptAlignment:
    """What is kept for two slides.

    Attributes:
        automatic: None if they could not be aligned.
        matches: `[K, 4]`: the fixed x and y, then the moving x and y, of each clicked pair.
    """

    fixed: AlignedSlide
    moving: AlignedSlide
    automatic: Alignment | None
    matches: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))

    @cached_property
    def alignment(self) -> Alignment | None:
        """The automatic alignment, corrected by the matches; None if there is neither."""
        if not len(self.matches):
            return self.automatic
        return with_matches(self.automatic, self.matches, self.fixed.mpp, self.moving.mpp)

    def inverted(self) -> Self:
        """The same, with the two slides swapped."""
        return replace(
            self,
            fixed=self.moving,
            moving=self.fixed,
            automatic=self.automatic and self.automatic.inverted(),
            matches=np.roll(self.matches, 2, -1),
        )


@dataclass(frozen=True)
class _WarpHeader:
    corner: _Point
    spacing: _Positive
    reach: _Positive
    backwards: bool


@dataclass(frozen=True)
class _Header:
    fixed: AlignedSlide
    moving: AlignedSlide
    warps: tuple[_WarpHeader, ...] = ()
    cells_px: tuple[_Positive, _Positive] = (1.0, 1.0)
    corners: tuple[_Point, _Point] = ((0.0, 0.0), (0.0, 0.0))


ALIGNMENT_FORMAT = Format("alignment", 1, _Header, "Align the slides anew.", most_bytes=2**28)


def save_alignment(kept: KeptAlignment, path: Path) -> None:
    header = _Header(kept.fixed, kept.moving)
    arrays = {"matches": np.asarray(kept.matches, float).reshape(-1, 4)}
    if found := kept.automatic:
        header = replace(
            header,
            warps=tuple(
                _WarpHeader(w.corner, w.spacing, w.reach, w.backwards) for w in found.warps
            ),
            cells_px=(found.fixed.cell_px, found.moving.cell_px),
            corners=(found.fixed.corner, found.moving.corner),
        )
        for side, grid in zip(_SIDES, (found.fixed, found.moving), strict=True):
            arrays |= {f"{side}.pieces": grid.pieces, f"{side}.matched": grid.matched}
        for n, warp in enumerate(found.warps):
            arrays |= {
                f"{n}.matrix": warp.matrix,
                f"{n}.shifts": warp.shifts,
                f"{n}.pins": warp.pins,
            }
    ALIGNMENT_FORMAT.write(path, header, arrays)


def load_alignment(path: Path) -> KeptAlignment:
    header, arrays = ALIGNMENT_FORMAT.read(path)
    try:
        automatic = _alignment(header, arrays) if header.warps else None
        matches = _numbers(arrays["matches"], None, 4)
    except (KeyError, ValueError) as error:
        raise ALIGNMENT_FORMAT.damaged(path, "its arrays do not fit together") from error
    return KeptAlignment(header.fixed, header.moving, automatic, matches)


def _alignment(header: _Header, arrays: Arrays) -> Alignment:
    warps = tuple(
        Warp(
            matrix=_numbers(arrays[f"{n}.matrix"], 3, 3),
            shifts=_numbers(arrays[f"{n}.shifts"], 2, None, None),
            pins=_numbers(arrays[f"{n}.pins"], None, 4),
            **vars(each),
        )
        for n, each in enumerate(header.warps)
    )
    if not all(np.linalg.det(warp.matrix) and warp.shifts.size for warp in warps):
        raise ValueError("a warp has no inverse")
    grids = []
    for side, cell_px, corner in zip(_SIDES, header.cells_px, header.corners, strict=True):
        pieces = _numbers(arrays[f"{side}.pieces"], None, None)
        if pieces.dtype.kind not in "iu" or pieces.min() < 0 or pieces.max() >= len(warps):
            raise ValueError("a piece has no warp")
        matched = _numbers(arrays[f"{side}.matched"], *pieces.shape)
        grids.append(PieceMap(pieces, matched.astype(bool), cell_px, corner))
    return Alignment(warps, *grids)


def _numbers(array: np.ndarray, *shape: int | None) -> np.ndarray:
    """The array, if it is finite and has this shape, in which None is any length."""
    fits = all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True))
    if not (fits and np.isfinite(array).all()):
        raise ValueError("an array has the wrong shape, or is not finite")
    return array
