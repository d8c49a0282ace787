"""The corner that GeoJSON counts from, which the files do not state.

QuPath crops a slide to its scanned bounds and counts from their corner, unless it is given
--no-crop. Other programs count from the corner of the whole slide.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import shapely
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.base.errors import SlideError, UfcmilError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue import find_tissue
from napari_ufcmil.slide.tree import row_runs
from napari_ufcmil.tables.faults import Finding, a_few

from ..cohort import LabelledSlide
from ..options import Origin
from .grid import Frame

_ORIGINS: tuple[Origin, Origin] = ("bounds", "slide")
_CORNERS = {"bounds": "the scanned bounds' corner", "slide": "the whole slide's corner"}
_WAY_OUT = (
    "Give --mask-origin bounds for QuPath's usual export, or --mask-origin slide for one made with "
    "its --no-crop or by another program."
)
# Shares of a lesion: one that fits, one that does not, and a gap that is more than chance.
_FITS, _MISSES, _LEANS = 0.8, 0.5, 0.15
_SEARCHED_FOR_TISSUE = 3

Shares = Mapping[Origin, float]


@dataclass(frozen=True)
class Drawn:
    """A file's lesion as it is written, for a slide on which the two corners differ."""

    path: Path
    slide: LabelledSlide
    frame: Frame
    lesion: BaseGeometry

    def shares_in(self, area: BaseGeometry) -> Shares:
        moved = {"bounds": translate(self.lesion, *self.frame.bounds_origin), "slide": self.lesion}
        return {origin: (moved[origin] & area).area / self.lesion.area for origin in _ORIGINS}


def choose_origin(files: Sequence[Drawn], tiling: Tiling, progress: Progress) -> Origin:
    """The corner that puts the lesion of all files in the scan; failing that, on tissue."""
    if not files:
        return "bounds"
    shares = {each.path: each.shares_in(each.frame.scanned) for each in files}
    if origin := _decided(shares, "in what was scanned"):
        return origin
    # Those that lean most say most.
    leaning = sorted(files, key=lambda each: -abs(_lean(shares[each.path])))
    on_tissue = {}
    for each in leaning[:_SEARCHED_FOR_TISSUE]:
        with suppress(SlideError):  # extraction reports it, and goes on without it
            on_tissue[each.path] = each.shares_in(_tissue(each, tiling, progress))
    if origin := _decided(on_tissue, "on tissue"):
        return origin
    for path, share in (*shares.items(), *on_tissue.items()):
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


def _lean(share: Shares) -> float:
    return share["slide"] - share["bounds"]


def _decided(shares: Mapping[Path, Shares], where: str) -> Origin | None:
    witnesses = {
        origin: path
        for path, share in shares.items()
        for origin in _ORIGINS
        if share[origin] >= _FITS and min(share.values()) < _MISSES
    }
    if len(witnesses) > 1:
        raise UfcmilError(
            f"{witnesses['bounds']} counts from {_CORNERS['bounds']}, but {witnesses['slide']} "
            f"from {_CORNERS['slide']}: only so does their lesion lie {where}. Export all alike, "
            "and name the origin with --mask-origin."
        )
    for origin, path in witnesses.items():
        logging.getLogger("ufcmil").log(
            logging.INFO if origin == "bounds" else logging.WARNING,
            f"GeoJSON is counted from {_CORNERS[origin]} (--mask-origin {origin}), as only so "
            f"does the lesion of {path} lie {where}.",
        )
    return next(iter(witnesses), None)


def _tissue(drawn: Drawn, tiling: Tiling, progress: Progress) -> BaseGeometry:
    with open_slide(drawn.slide.path, drawn.slide.given_mpp) as slide:
        tissue = find_tissue(slide.salvaged()[0], tiling, progress)
    runs = drawn.frame.patch_base_px * row_runs(tissue)
    return shapely.union_all(shapely.box(*runs.T))
