"""Finding a slide's tissue patches, by the method that a model's tiling names.

This module reads the pictures. The image analysis is in `slide/tissue/` and `legacy/tissue.py`.
"""

import math
from itertools import product

import numpy as np

from ..base import limits
from ..base.child_process import give_back_memory
from ..base.errors import ScaleError, SlideError
from ..base.progress import Progress, map_in_threads, no_progress
from ..base.settings import Tiling
from ..legacy import tissue as first_release
from ..slide.decoder import Box
from ..slide.resampling import GREEN
from ..slide.slide import WholeSlide
from ..slide.tissue import focus
from ..slide.tissue.patches import PatchClasses, classify_patches
from ..slide.tree import Obscured, PatchTree, build_tree

_MAX_ENLARGEMENT = 1.5
_CELL_PX = 16
_MAX_THUMBNAIL_PIXELS, _ROUGH_THUMBNAIL_PIXELS = 24_000_000, 500_000
_BAND_PX, _FOCUS_BLOCK_PX = 2048, 512
_READERS = 2


def require_fine_enough(slide: WholeSlide, tiling: Tiling) -> None:
    """Raise `ScaleError` if the slide is too coarse for the tiling's finest level."""
    finest = tiling.mpps[-1]
    if slide.mpp > finest * _MAX_ENLARGEMENT:
        suggested = float(f"{slide.mpp:.2g}")
        raise ScaleError(
            f"{slide.path}: at {slide.mpp:.3g} µm/px it is too coarse for the model's finest "
            f"level, {finest:.3g} µm/px. Use a finer scan, or a model with coarser levels, such as "
            f"one trained with --mpps {4 * suggested:g},{2 * suggested:g},{suggested:g}."
        )


def grid_shape(slide: WholeSlide, tiling: Tiling) -> tuple[int, int]:
    """The (rows, columns) of the finest level's patch grid. It raises if there are too many."""
    patch_base_px = tiling.patch_um / slide.mpp
    columns, rows = (math.ceil(side / patch_base_px) for side in slide.size)
    cells = math.prod(side + -side % tiling.span(0) for side in (rows, columns))
    if cells > limits.GRID_CELLS:
        raise SlideError(
            f"{slide.path}: at {slide.mpp:.3g} µm/px it spans {cells:,} patches of "
            f"{tiling.patch_px} px, and the limit is {limits.GRID_CELLS:,}. Check its scale, or "
            "use larger patches."
        )
    return rows, columns


def find_tissue(slide: WholeSlide, tiling: Tiling, progress: Progress = no_progress) -> np.ndarray:
    """`[rows, columns]` of the finest level's grid: True for patches that would be assessed."""
    return _classify_slide(slide, tiling, progress).tissue


def find_tree(slide: WholeSlide, tiling: Tiling, progress: Progress = no_progress) -> PatchTree:
    """Build the slide's patch tree. Its finest level also records the obscured tissue."""
    tissue, obscured = _classify_slide(slide, tiling, progress)
    return build_tree(tissue, tiling, slide.mpp, obscured)


def survey_tissue(
    slide: WholeSlide, fingerprint: str, tiling: Tiling, progress: Progress
) -> tuple[PatchTree, tuple[Box, ...]]:
    """`find_tree` in spite of damage, and the boxes that were lost. The slide may remember both."""

    def find() -> tuple[PatchTree, tuple[Box, ...]]:
        tolerant, decoder = slide.tolerating_damage()
        return find_tree(tolerant, tiling, progress), decoder.lost

    return slide.once(find, "tissue", fingerprint, tiling)


def rough_tree(slide: WholeSlide, tiling: Tiling, progress: Progress = no_progress) -> PatchTree:
    """A quick approximation of `find_tree`, from a small thumbnail and with no focus check."""
    slide = slide.as_read_for(tiling)
    tissue, obscured = _classify_thumbnail(slide, tiling, _ROUGH_THUMBNAIL_PIXELS, progress)
    return build_tree(tissue, tiling, slide.mpp, obscured)


def _classify_slide(slide: WholeSlide, tiling: Tiling, progress: Progress) -> PatchClasses:
    slide = slide.as_read_for(tiling)
    tissue, obscured = _classify_thumbnail(slide, tiling, _MAX_THUMBNAIL_PIXELS, progress)
    give_back_memory()
    mpp = max(focus.MPP, tiling.mpps[-1])
    # A coarse scan lacks fine detail however well it is focused.
    if tiling.detection > 1 and slide.mpp <= 0.6 * mpp:
        details = _read_sharpness(slide, tiling, tissue, mpp, progress)
        obscured[focus.find_blur(details, tissue, tiling.patch_um)] = Obscured.BLUR
    return PatchClasses(tissue & (obscured == 0), obscured)


def _classify_thumbnail(
    slide: WholeSlide, tiling: Tiling, most_pixels: int, progress: Progress
) -> PatchClasses:
    """Read a thumbnail of at most `most_pixels`, aligned to the finest grid, and classify it."""
    cells = math.prod(grid_shape(slide, tiling))
    cell_px = max(1, min(_CELL_PX, math.isqrt(most_pixels // cells)))
    classify = first_release.classify_patches if tiling.detection == 1 else classify_patches
    return classify(_read_thumbnail(slide, tiling, cell_px, progress), cell_px, tiling)


def _read_thumbnail(
    slide: WholeSlide, tiling: Tiling, cell_px: int, progress: Progress
) -> np.ndarray:
    patch_base_px = tiling.patch_um / slide.mpp
    rows, columns = grid_shape(slide, tiling)
    mpp = tiling.patch_um / cell_px
    band_rows = max(1, int(_BAND_PX / patch_base_px))
    thumbnail = np.empty((rows * cell_px, columns * cell_px, 3), np.uint8)

    def read_band(row: int) -> None:
        band = thumbnail[row * cell_px : (row + band_rows) * cell_px]
        band[:] = slide.read_region(0, row * patch_base_px, mpp, (band.shape[1], len(band)))

    map_in_threads(read_band, range(0, rows, band_rows), _READERS, progress, "Finding tissue")
    return thumbnail


def _read_sharpness(
    slide: WholeSlide, tiling: Tiling, tissue: np.ndarray, mpp: float, progress: Progress
) -> np.ndarray:
    """The `focus.sharpness` of every patch, from the blocks of the slide that hold tissue."""
    cell_px, patch_base_px = round(tiling.patch_um / mpp), tiling.patch_um / slide.mpp
    step, details = max(1, _FOCUS_BLOCK_PX // cell_px), np.zeros((2, *tissue.shape), np.float32)

    def read_block(corner: tuple[int, int]) -> None:
        row, column = corner
        block = details[:, row : row + step, column : column + step]
        size = (block.shape[2] * cell_px, block.shape[1] * cell_px)
        place = (column * patch_base_px, row * patch_base_px, tiling.patch_um / cell_px)
        block[:] = focus.sharpness(slide.read_patches([place], size, GREEN)[0], cell_px)

    corners = product(*(range(0, side, step) for side in tissue.shape))
    wanted = [(r, c) for r, c in corners if tissue[r : r + step, c : c + step].any()]
    map_in_threads(read_block, wanted, _READERS, progress, "Checking the focus")
    return details
