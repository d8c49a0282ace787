"""Two sections of one block: which slides may be a pair, and their alignment, which is kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..base.locations import ALIGNMENTS, folders_for, shared_path, write_to_first
from ..base.text import normalise_name
from ..results.outlines import polygons
from ..slide.alignment.mapping import Alignment
from ..slide.alignment.matches import with_matches
from ..slide.alignment.storage import (
    ALIGNMENT_SUFFIX,
    KeptAlignment,
    load_alignment,
    save_alignment,
)
from .views import SlideView

# Matching points that lie closer together say nothing of the rotation.
_LEAST_SPREAD_UM = 150


def possible_partners(slide: SlideView, slides: Sequence[SlideView]) -> list[SlideView]:
    """The slides that are not known to be of another patient, with the `likely_partners` first."""
    patient = normalise_name(slide.patient)
    others = (
        each
        for each in slides
        if each is not slide and (not patient or normalise_name(each.patient) in (patient, ""))
    )
    return list(dict.fromkeys([*likely_partners(slide, slides), *others]))


def likely_partners(slide: SlideView, slides: Sequence[SlideView]) -> list[SlideView]:
    """An H&E's other stains, or another stain's H&E, of the same patient and no other block."""
    patient, block = normalise_name(slide.patient), normalise_name(slide.block)
    found = [
        each
        for each in slides
        if each.is_other_stain != slide.is_other_stain and not each.is_loading
        if normalise_name(each.patient) == patient
        if not block or normalise_name(each.block) in (block, "")
    ]
    return [each for each in found if block and each.block] or found


@dataclass(frozen=True)
class SlideFile:
    """What a worker needs of a slide. `mpp` is a scale that was given to it."""

    path: Path
    digest: str
    mpp: float | None

    @classmethod
    def of(cls, slide: SlideView) -> "SlideFile":
        return cls(slide.path, slide.digest, slide.given_mpp)


@dataclass(frozen=True, eq=False)
class Pairing:
    """The alignment of two slides in both directions. Side 0 is the fixed slide."""

    kept: KeptAlignment

    @property
    def is_aligned(self) -> bool:
        if self.kept.automatic or not len(self.kept.matches):
            return self.kept.automatic is not None
        spreads = np.linalg.norm(np.ptp(self.kept.matches, 0).reshape(2, 2), axis=1)
        scales = [each.mpp or 1 for each in (self.kept.fixed, self.kept.moving)]
        return bool(min(spreads * scales) >= _LEAST_SPREAD_UM)

    def leading_from(self, side: int) -> Alignment:
        """The way to the other slide. Unless they are aligned, it is only a way to show both."""
        return self._ways[side]

    def with_matches(self, matches: np.ndarray) -> "Pairing":
        return Pairing(replace(self.kept, matches=matches))

    @cached_property
    def _ways(self) -> tuple[Alignment, Alignment]:
        fixed, moving = self.kept.fixed, self.kept.moving
        centres = np.divide([(*fixed.size, *moving.size)], 2)
        way = self.kept.alignment or with_matches(None, centres, fixed.mpp, moving.mpp)
        return way, way.inverted()


def carried(alignment: Alignment, shape: BaseGeometry) -> BaseGeometry:
    """An outline on the other slide, without its parts on tissue that has no match there."""
    parts = np.array(polygons(shape), object)
    matched = alignment.covers(shapely.get_coordinates(shapely.point_on_surface(parts)))
    return alignment.carry(shapely.MultiPolygon(list(parts[matched])))


def kept_alignment(fixed: SlideFile, moving: SlideFile) -> KeptAlignment | None:
    """The alignment that was last kept for two scans, whichever of them was the fixed one."""
    if not (paths := [each for each in _paths(fixed, moving)[1] if each.is_file()]):
        return None
    kept = load_alignment(max(paths, key=lambda each: each.stat().st_mtime))
    return kept if kept.fixed.fingerprint == fixed.digest else kept.inverted()


def keep_alignment(
    kept: KeptAlignment, fixed: SlideFile, moving: SlideFile, anew: bool = False
) -> None:
    """Write an alignment. Unless it is made `anew`, it replaces no file that cannot be read."""
    if not anew:
        kept_alignment(fixed, moving)

    def write(path: Path) -> None:
        with shared_path(path) as draft:
            save_alignment(kept, draft)

    write_to_first(*_paths(fixed, moving), write)


def _paths(*slides: SlideFile) -> tuple[Path, list[Path]]:
    """The slide beside which a pair's alignment is kept, and the places for its file."""
    first, second = sorted(slides, key=lambda each: each.digest)
    name = f"{first.digest[:16]}-{second.digest[:16]}{ALIGNMENT_SUFFIX}"
    return first.path, [each / name for each in folders_for(first.path, ALIGNMENTS)]
