"""Checks that an annotation lies on tissue, which detects flipped axes and wrong units."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.features.tissue import find_tree, rough_tree
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.tables.problems import a_few

from ..cohort import LabelledSlide
from ..lesion_grid import SlideGeometry

# Shares of a lesion on tissue: from which it fits, below which it misses, and is surely misplaced.
FITS, MISSES, _ON_GLASS = 0.8, 0.5, 0.2
_FITS_WELL, _CLEAR_GAIN = 0.95, 0.2
_MOST_GLASS, _LITTLE_GLASS = 0.9, 0.25
# The share of files that may fit other axes by chance, as when their tissue is too pale to find.
_BY_CHANCE = 0.05

# Maps x and y, given the slide's height and µm/px, to where they would lie with other axes.
_AxisChange = Callable[[np.ndarray, np.ndarray, float, float], tuple[np.ndarray, np.ndarray]]
_AXIS_CHANGES: dict[str, _AxisChange] = {
    "y counts up from the bottom": lambda x, y, height, mpp: (x, height - y),
    "x and y are exchanged": lambda x, y, height, mpp: (y, x),
    "its positions are in µm": lambda x, y, height, mpp: (x / mpp, y / mpp),
}


class TissueOverlap(NamedTuple):
    """The share of a lesion that lies on tissue, as written and with each other choice of axes.

    It is `inverted` if the lesion covers the glass instead of some tissue.
    """

    on_tissue: float
    by_axes: dict[str, float]
    inverted: bool

    @property
    def better_axes(self) -> list[str]:
        missed = self.on_tissue < MISSES
        return [axes for axes, share in self.by_axes.items() if missed and share >= FITS]

    @property
    def misplaced(self) -> bool:
        return self.on_tissue < _ON_GLASS or bool(self.better_axes)

    def __str__(self) -> str:
        where = "its lesion lies on no tissue"
        if self.on_tissue >= 0.01:
            where = f"{1 - self.on_tissue:.0%} of {where}"
        return where + "".join(f", but would fit if {axes}" for axes in self.better_axes[:1])


def tissue_mask(
    slide: LabelledSlide,
    geometry: SlideGeometry,
    tiling: Tiling,
    progress: Progress,
    roughly: bool = False,
) -> np.ndarray:
    """Return a `[rows, columns]` mask of the finest patches with tissue, obscured or not."""
    find = rough_tree if roughly else find_tree
    with open_slide(slide.path, slide.given_mpp) as opened:
        finest = find(opened.tolerating_damage()[0], tiling, progress)[-1]
    rows, columns = geometry.shape
    tissue = finest.assessed[:rows, :columns]
    return tissue if finest.obscured is None else tissue | (finest.obscured[:rows, :columns] > 0)


def measure_overlap(
    lesion: np.ndarray,
    slide: LabelledSlide,
    geometry: SlideGeometry,
    tiling: Tiling,
    progress: Progress,
) -> TissueOverlap:
    """Measure a lesion grid against a rough tissue mask, and if it fits badly, the exact one."""
    mpp = tiling.patch_um / geometry.patch_base_px
    for roughly in (True, False):
        tissue = tissue_mask(slide, geometry, tiling, progress, roughly)
        overlap = _overlap(lesion, tissue, geometry, mpp)
        if not (overlap.misplaced or overlap.inverted):
            break
    return overlap


def require_standard_axes(overlaps: Mapping[Path, TissueOverlap]) -> None:
    """Raise if several files fit clearly better with other axes, and fewer with the usual.

    Other files of the same export may land on tissue by chance, and pass their own check.
    """
    for axes in _AXIS_CHANGES:
        gains = {path: each.by_axes[axes] - each.on_tissue for path, each in overlaps.items()}
        fitting = (path for path, each in overlaps.items() if each.by_axes[axes] >= _FITS_WELL)
        better = [path for path in fitting if gains[path] > _CLEAR_GAIN]
        usual = sum(gain < -_CLEAR_GAIN for gain in gains.values())
        if len(better) > max(usual, 1, _BY_CHANCE * len(overlaps)):
            raise UfcmilError(
                f"{better[0]}: much of its lesion lies on no tissue, but would fit if {axes}. This "
                f"applies to {len(better)} files: {a_few([path.name for path in better])}. Export "
                "all annotations in full-resolution pixels, from the slide's top left corner."
            )


def _overlap(
    lesion: np.ndarray, tissue: np.ndarray, geometry: SlideGeometry, mpp: float
) -> TissueOverlap:
    cells = np.nonzero(lesion)
    y, x = np.add(cells, 0.5) * geometry.patch_base_px

    def share(x: np.ndarray, y: np.ndarray) -> float:
        row, column = (np.array([y, x]) // geometry.patch_base_px).astype(int)
        # Points beyond the slide count as glass.
        on = np.pad(tissue, (0, 1))[row.clip(0, len(tissue)), column.clip(0, tissue.shape[1])]
        return float(np.average(on, weights=lesion[cells]))

    glass = ~tissue
    inverted = (
        glass.mean() > _LITTLE_GLASS
        and lesion[glass].mean() > _MOST_GLASS * lesion.max()
        and (lesion[tissue] < MISSES).any()
    )
    by_axes = {
        axes: share(*change(x, y, geometry.size[1], mpp)) for axes, change in _AXIS_CHANGES.items()
    }
    return TissueOverlap(share(x, y), by_axes, bool(inverted))
