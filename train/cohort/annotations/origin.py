"""Infers the coordinate origin of GeoJSON and label images, which the files do not state.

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
from napari_ufcmil.tables.problems import Problem, a_few

from ..cohort import LabelledSlide
from ..lesion_grid import SlideGeometry
from ..options import Origin
from .coverage import coverage
from .label_images import PixelCoding, image_grid
from .on_tissue import FITS, MISSES, tissue_mask

_log = logging.getLogger("ufcmil")
_ORIGINS: tuple[Origin, Origin] = ("bounds", "slide")
_CORNERS = {"bounds": "the scanned bounds' corner", "slide": "the whole slide's corner"}
_GIVE_ORIGIN = (
    "Give --mask-origin bounds for QuPath's usual export, or --mask-origin slide for one made with "
    "its --no-crop or by another program."
)
# A difference between the two origins' shares of a lesion that is more than chance.
_CLEAR_DIFFERENCE = 0.15
_SEARCHED_FOR_TISSUE = 3

Shares = Mapping[Origin, float]


class _Evidence(NamedTuple):
    """A file whose lesion lies `where` it should with only one of the origins."""

    origin: Origin
    path: Path
    where: str

    def __str__(self) -> str:
        return (
            f"{_CORNERS[self.origin]} (--mask-origin {self.origin}), as only so does the lesion of "
            f"{self.path} lie {self.where}"
        )


@dataclass(frozen=True)
class OriginCandidates:
    """One file's lesion grid under each origin, on a slide where the two origins differ.

    `area` is the whole lesion's area under each, in patches, including any beyond the slide.
    """

    path: Path
    slide: LabelledSlide
    geometry: SlideGeometry
    lesion: Mapping[Origin, csr_array]
    area: Mapping[Origin, float]

    @classmethod
    def of_outline(
        cls, path: Path, slide: LabelledSlide, geometry: SlideGeometry, lesion: BaseGeometry
    ) -> "OriginCandidates":
        image = shapely.box(0, 0, *geometry.size)
        moved = zip(_ORIGINS, (translate(lesion, *geometry.bounds_origin), lesion), strict=True)
        grids = {origin: csr_array(coverage(each & image, geometry)) for origin, each in moved}
        area = lesion.area / geometry.patch_base_px**2
        return cls(path, slide, geometry, grids, dict.fromkeys(_ORIGINS, area))

    @classmethod
    def of_image(
        cls, path: Path, slide: LabelledSlide, geometry: SlideGeometry, coding: PixelCoding
    ) -> "OriginCandidates":
        grids = {
            each: csr_array(image_grid(path, coding, geometry, each).lesion) for each in _ORIGINS
        }
        return cls(path, slide, geometry, grids, {each: grids[each].sum() for each in _ORIGINS})

    def shares_in(self, patches: np.ndarray) -> Shares:
        """Return the share of the lesion within a `[rows, columns]` mask, for each origin."""
        return {each: (self.lesion[each] * patches).sum() / self.area[each] for each in _ORIGINS}


def choose_origin(files: Sequence[OriginCandidates], tiling: Tiling, progress: Progress) -> Origin:
    """Infer the origin of GeoJSON files. Without evidence, QuPath's is assumed."""
    if not files:
        return "bounds"
    evidence, shares = _find_evidence(files, tiling, progress)
    if evidence:
        _log.log(
            logging.INFO if evidence.origin == "bounds" else logging.WARNING,
            f"GeoJSON is counted from {evidence}.",
        )
        return evidence.origin
    for path, share in shares:
        if _preference_for_slide(share) > _CLEAR_DIFFERENCE:
            raise UfcmilError(
                f"{path}: does not state its origin. Its lesion fits the slide better counted from "
                f"{_CORNERS['slide']} than from {_CORNERS['bounds']}, but not clearly. "
                f"{_GIVE_ORIGIN}"
            )
    ids = [each.slide.slide_id for each in files]
    Problem(
        f"The outlines of {len(ids)} slides ({a_few(ids)}) do not state their origin, and their "
        f"places do not show it. They are counted from {_CORNERS['bounds']}, as QuPath does. "
        f"{_GIVE_ORIGIN}",
        ids,
    ).warn()
    return "bounds"


def choose_extent(
    files: Sequence[OriginCandidates], shown: Set[Origin], tiling: Tiling, progress: Progress
) -> Origin:
    """Infer what label images cover, when their shape fits both the slide and its bounds.

    `shown` has the extents of the other images, whose shape fits only one.
    """
    if not (files := [each for each in files if all(each.area.values())]):
        return "slide"
    evidence, shares = _find_evidence(files, tiling, progress)
    if evidence:
        _log.info(f"Label images are counted from {evidence}.")
        return evidence.origin
    if len(shown) == 1:
        return min(shown)
    for path, share in shares:
        if -_preference_for_slide(share) > _CLEAR_DIFFERENCE:
            raise UfcmilError(
                f"{path}: has the shape both of its slide and of that slide's scanned bounds. Its "
                f"lesion fits better if it covers only the bounds, but not clearly. {_GIVE_ORIGIN}"
            )
    ids = [each.slide.slide_id for each in files]
    Problem(
        f"The label images of {len(ids)} slides ({a_few(ids)}) have the shape both of the slide "
        f"and of its scanned bounds, and fit either. They are laid over the whole slide. "
        f"{_GIVE_ORIGIN}",
        ids,
    ).warn()
    return "slide"


def _find_evidence(
    files: Sequence[OriginCandidates], tiling: Tiling, progress: Progress
) -> tuple[_Evidence | None, list[tuple[Path, Shares]]]:
    """Find a file that only one origin puts in the scan, or else on tissue.

    If there is none, the shares that were measured are returned for a weaker comparison.
    """
    shares = {each.path: each.shares_in(scanned_patches(each.geometry)) for each in files}
    if evidence := _deciding_file(shares, "in what was scanned"):
        return evidence, []
    # Finding tissue is slow, so only the files whose shares differ most are tried.
    by_difference = sorted(files, key=lambda each: -abs(_preference_for_slide(shares[each.path])))
    on_tissue = {}
    for each in by_difference[:_SEARCHED_FOR_TISSUE]:
        with suppress(SlideError):  # extraction reports it, and goes on without it
            tissue = tissue_mask(each.slide, each.geometry, tiling, progress)
            on_tissue[each.path] = each.shares_in(tissue)
    return _deciding_file(on_tissue, "on tissue"), [*shares.items(), *on_tissue.items()]


def scanned_patches(geometry: SlideGeometry) -> np.ndarray:
    return coverage(geometry.scanned, geometry) > 0


def _preference_for_slide(share: Shares) -> float:
    return share["slide"] - share["bounds"]


def _deciding_file(shares: Mapping[Path, Shares], where: str) -> _Evidence | None:
    deciding = {
        origin: path
        for path, share in shares.items()
        for origin in _ORIGINS
        if share[origin] >= FITS and min(share.values()) < MISSES
    }
    if len(deciding) > 1:
        raise UfcmilError(
            f"{deciding['bounds']} counts from {_CORNERS['bounds']}, but {deciding['slide']} "
            f"from {_CORNERS['slide']}: only so does their lesion lie {where}. Export all alike, "
            "and name the origin with --mask-origin."
        )
    return next((_Evidence(origin, path, where) for origin, path in deciding.items()), None)
