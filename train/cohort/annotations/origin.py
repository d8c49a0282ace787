"""The corner that GeoJSON and label images count from, which the files do not state.

QuPath crops a slide to its scanned bounds and counts from their corner, unless it is given
--no-crop. Other programs count from the corner of the whole slide.
"""

import logging
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from scipy.sparse import csr_array
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.base.errors import SlideError, UfcmilError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.tables.faults import Finding, a_few

from ..cohort import LabelledSlide
from ..options import Origin
from .coverage import coverage
from .grid import Frame
from .label_images import Coding, image_grid
from .on_tissue import FITS, MISSES, tissue_of

_log = logging.getLogger("ufcmil")
_ORIGINS: tuple[Origin, Origin] = ("bounds", "slide")
_CORNERS = {"bounds": "the scanned bounds' corner", "slide": "the whole slide's corner"}
_WAY_OUT = (
    "Give --mask-origin bounds for QuPath's usual export, or --mask-origin slide for one made with "
    "its --no-crop or by another program."
)
# A gap between two shares of a lesion that is more than chance
_LEANS = 0.15
_SEARCHED_FOR_TISSUE = 3

Shares = Mapping[Origin, float]


class _Witness(NamedTuple):
    origin: Origin
    path: Path
    where: str

    def __str__(self) -> str:
        return (
            f"{_CORNERS[self.origin]} (--mask-origin {self.origin}), as only so does the lesion of "
            f"{self.path} lie {self.where}"
        )


@dataclass(frozen=True)
class Drawn:
    """A file's grid of lesion under each origin, for a slide on which the two corners differ.

    `area` is that of all its lesion under each, in patches, even if some lies beyond the slide.
    """

    path: Path
    slide: LabelledSlide
    frame: Frame
    lesion: Mapping[Origin, csr_array]
    area: Mapping[Origin, float]

    @classmethod
    def of_outline(
        cls, path: Path, slide: LabelledSlide, frame: Frame, lesion: BaseGeometry
    ) -> "Drawn":
        image = shapely.box(0, 0, *frame.size)
        moved = zip(_ORIGINS, (translate(lesion, *frame.bounds_origin), lesion), strict=True)
        grids = {origin: csr_array(coverage(each & image, frame)) for origin, each in moved}
        area = lesion.area / frame.patch_base_px**2
        return cls(path, slide, frame, grids, dict.fromkeys(_ORIGINS, area))

    @classmethod
    def of_image(cls, path: Path, slide: LabelledSlide, frame: Frame, coding: Coding) -> "Drawn":
        grids = {each: csr_array(image_grid(path, coding, frame, each).lesion) for each in _ORIGINS}
        return cls(path, slide, frame, grids, {each: grids[each].sum() for each in _ORIGINS})

    def shares_in(self, patches: np.ndarray) -> Shares:
        return {each: (self.lesion[each] * patches).sum() / self.area[each] for each in _ORIGINS}


def choose_origin(files: Sequence[Drawn], tiling: Tiling, progress: Progress) -> Origin:
    """The corner that GeoJSON counts from. If nothing shows it, that is QuPath's."""
    if not files:
        return "bounds"
    witness, shares = _evidence(files, tiling, progress)
    if witness:
        _log.log(
            logging.INFO if witness.origin == "bounds" else logging.WARNING,
            f"GeoJSON is counted from {witness}.",
        )
        return witness.origin
    for path, share in shares:
        if _lean(share) > _LEANS:
            raise UfcmilError(
                f"{path}: does not state its origin. Its lesion fits the slide better counted from "
                f"{_CORNERS['slide']} than from {_CORNERS['bounds']}, but not clearly. {_WAY_OUT}"
            )
    ids = [each.slide.slide_id for each in files]
    Finding(
        f"The outlines of {len(ids)} slides ({a_few(ids)}) do not state their origin, and their "
        f"places do not show it. They are counted from {_CORNERS['bounds']}, as QuPath does. "
        f"{_WAY_OUT}",
        ids,
    ).warn()
    return "bounds"


def choose_extent(
    files: Sequence[Drawn], shown: Set[Origin], tiling: Tiling, progress: Progress
) -> Origin:
    """What the label images cover whose shape fits both. The shapes of others have `shown` some."""
    if not (files := [each for each in files if all(each.area.values())]):
        return "slide"
    witness, shares = _evidence(files, tiling, progress)
    if witness:
        _log.info(f"Label images are counted from {witness}.")
        return witness.origin
    if len(shown) == 1:
        return min(shown)
    for path, share in shares:
        if -_lean(share) > _LEANS:
            raise UfcmilError(
                f"{path}: has the shape both of its slide and of that slide's scanned bounds. Its "
                f"lesion fits better if it covers only the bounds, but not clearly. {_WAY_OUT}"
            )
    ids = [each.slide.slide_id for each in files]
    Finding(
        f"The label images of {len(ids)} slides ({a_few(ids)}) have the shape both of the slide "
        f"and of its scanned bounds, and fit either. They are laid over the whole slide. "
        f"{_WAY_OUT}",
        ids,
    ).warn()
    return "slide"


def _evidence(
    files: Sequence[Drawn], tiling: Tiling, progress: Progress
) -> tuple[_Witness | None, list[tuple[Path, Shares]]]:
    """A file whose lesion only one corner puts in the scan, or else on tissue; and all shares."""
    shares = {each.path: each.shares_in(scanned_patches(each.frame)) for each in files}
    if witness := _decided(shares, "in what was scanned"):
        return witness, []
    # Those that lean most say most.
    leaning = sorted(files, key=lambda each: -abs(_lean(shares[each.path])))
    on_tissue = {}
    for each in leaning[:_SEARCHED_FOR_TISSUE]:
        with suppress(SlideError):  # extraction reports it, and goes on without it
            tissue = tissue_of(each.slide, each.frame, tiling, progress)
            on_tissue[each.path] = each.shares_in(tissue)
    return _decided(on_tissue, "on tissue"), [*shares.items(), *on_tissue.items()]


def scanned_patches(frame: Frame) -> np.ndarray:
    return coverage(frame.scanned, frame) > 0


def _lean(share: Shares) -> float:
    return share["slide"] - share["bounds"]


def _decided(shares: Mapping[Path, Shares], where: str) -> _Witness | None:
    witnesses = {
        origin: path
        for path, share in shares.items()
        for origin in _ORIGINS
        if share[origin] >= FITS and min(share.values()) < MISSES
    }
    if len(witnesses) > 1:
        raise UfcmilError(
            f"{witnesses['bounds']} counts from {_CORNERS['bounds']}, but {witnesses['slide']} "
            f"from {_CORNERS['slide']}: only so does their lesion lie {where}. Export all alike, "
            "and name the origin with --mask-origin."
        )
    return next((_Witness(origin, path, where) for origin, path in witnesses.items()), None)
