"""Whether an annotation lies on its slide's tissue. No file states which way its axes run."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue.detect import find_tree, rough_tree
from napari_ufcmil.tables.faults import a_few

from ..cohort import LabelledSlide
from .grid import Frame

# Shares of a lesion on tissue: one that fits, one that does not, and less than any loose outline's.
FITS, MISSES, _ON_GLASS = 0.8, 0.5, 0.2
_FITS_WELL, _CLEAR_GAIN = 0.95, 0.2
_MOST_GLASS, _LITTLE_GLASS = 0.9, 0.25
# The share of files whose tissue may be too pale to find, and whose lesion fits other axes by luck
_BY_CHANCE = 0.05

# From a point (x, y), the slide's height and its µm/px, to where it would lie with other axes
_Turn = Callable[[np.ndarray, np.ndarray, float, float], tuple[np.ndarray, np.ndarray]]
_TURNS: dict[str, _Turn] = {
    "y counts up from the bottom": lambda x, y, height, mpp: (x, height - y),
    "x and y are exchanged": lambda x, y, height, mpp: (y, x),
    "its positions are in µm": lambda x, y, height, mpp: (x / mpp, y / mpp),
}


class Placement(NamedTuple):
    """A lesion's share on tissue: as it is written, and with each other pair of axes.

    It is `inverted` if it covers the glass instead of some tissue.
    """

    on_tissue: float
    turned: dict[str, float]
    inverted: bool

    @property
    def better_axes(self) -> list[str]:
        missed = self.on_tissue < MISSES
        return [axes for axes, share in self.turned.items() if missed and share >= FITS]

    @property
    def misplaced(self) -> bool:
        return self.on_tissue < _ON_GLASS or bool(self.better_axes)

    def __str__(self) -> str:
        where = "its lesion lies on no tissue"
        if self.on_tissue >= 0.01:
            where = f"{1 - self.on_tissue:.0%} of {where}"
        return where + "".join(f", but would fit if {axes}" for axes in self.better_axes[:1])


def tissue_of(
    slide: LabelledSlide, frame: Frame, tiling: Tiling, progress: Progress, roughly: bool = False
) -> np.ndarray:
    """`[rows, columns]`: True for the finest patches that hold tissue, even if it is obscured."""
    with open_slide(slide.path, slide.given_mpp) as opened:
        finest = (rough_tree if roughly else find_tree)(opened.salvaged()[0], tiling, progress)[-1]
    rows, columns = frame.shape
    tissue = finest.assessed[:rows, :columns]
    return tissue if finest.obscured is None else tissue | (finest.obscured[:rows, :columns] > 0)


def placement_of(
    lesion: np.ndarray, slide: LabelledSlide, frame: Frame, tiling: Tiling, progress: Progress
) -> Placement:
    """Place a grid of lesion. Only one that fits a thumbnail's tissue badly gets a closer look."""
    mpp = tiling.patch_um / frame.patch_base_px
    rough = _placement(lesion, tissue_of(slide, frame, tiling, progress, roughly=True), frame, mpp)
    if not (rough.misplaced or rough.inverted):
        return rough
    return _placement(lesion, tissue_of(slide, frame, tiling, progress), frame, mpp)


def require_usual_axes(placements: Mapping[Path, Placement]) -> None:
    """Stop if several files fit clearly better with other axes, and fewer with the usual ones.

    The rest of such files land on some tissue by chance, and nothing else would show their fault.
    """
    for axes in _TURNS:
        gains = {path: each.turned[axes] - each.on_tissue for path, each in placements.items()}
        fitting = (path for path, each in placements.items() if each.turned[axes] >= _FITS_WELL)
        turned = [path for path in fitting if gains[path] > _CLEAR_GAIN]
        usual = sum(gain < -_CLEAR_GAIN for gain in gains.values())
        if len(turned) > max(usual, 1, _BY_CHANCE * len(placements)):
            raise UfcmilError(
                f"{turned[0]}: much of its lesion lies on no tissue, but would fit if {axes}. So "
                f"it is with {len(turned)} files: {a_few([path.name for path in turned])}. Export "
                "all annotations in full-resolution pixels, from the slide's top left corner."
            )


def _placement(lesion: np.ndarray, tissue: np.ndarray, frame: Frame, mpp: float) -> Placement:
    cells = np.nonzero(lesion)
    y, x = np.add(cells, 0.5) * frame.patch_base_px

    def share(x: np.ndarray, y: np.ndarray) -> float:
        row, column = (np.array([y, x]) // frame.patch_base_px).astype(int)
        # Beyond the slide lies glass.
        on = np.pad(tissue, (0, 1))[row.clip(0, len(tissue)), column.clip(0, tissue.shape[1])]
        return float(np.average(on, weights=lesion[cells]))

    glass = ~tissue
    inverted = (
        glass.mean() > _LITTLE_GLASS
        and lesion[glass].mean() > _MOST_GLASS * lesion.max()
        and (lesion[tissue] < MISSES).any()
    )
    turned = {axes: share(*turn(x, y, frame.size[1], mpp)) for axes, turn in _TURNS.items()}
    return Placement(share(x, y), turned, bool(inverted))
