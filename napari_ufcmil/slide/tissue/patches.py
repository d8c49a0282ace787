"""Classifying each finest patch of a thumbnail as glass, tissue, or obscured tissue."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from ...base.settings import Tiling
from ..tree import Obscured
from .folds import find_folds
from .glass import on_white_glass
from .ink import find_ink
from .stain import between, stained, without_specks

_MARKS_MPP = 16
_INKED_SHARE, _FOLDED_SHARE, _SOLID_SHARE = 0.15, 0.25, 0.2
# What a stroke hides cannot be seen, so tissue is taken to go on beneath it for half its width.
_STROKE_UM, _WIDEST_STROKE_UM = 800, 2400


class PatchClasses(NamedTuple):
    """What each patch of the finest level holds, as two `[rows, columns]` grids.

    `tissue` is True where a patch can be assessed. `obscured` has an `Obscured` value, or 0.
    """

    tissue: np.ndarray
    obscured: np.ndarray


def patch_means(mask: np.ndarray, cell_px: int) -> np.ndarray:
    """`[rows, columns]`: the share of each patch that a mask of the thumbnail covers."""
    return mask.reshape(len(mask) // cell_px, cell_px, -1, cell_px).mean((1, 3))


def classify_patches(thumbnail: np.ndarray, cell_px: int, tiling: Tiling) -> PatchClasses:
    """Classify the patches of an RGB thumbnail, in which each is `cell_px` pixels a side."""
    mpp = tiling.patch_um / cell_px
    thumbnail = on_white_glass(thumbnail)
    clear, faint = stained(thumbnail, tiling)
    step = max(1, round(_MARKS_MPP / mpp))
    small = np.asarray(Image.fromarray(thumbnail).reduce(step))
    del thumbnail  # on a large slide, what follows takes the most memory of an analysis
    ink, folds = _ink_and_folds(small, step, clear, mpp, tiling.drop_ink)
    clear[ink] = faint[ink] = False
    tissue_share = patch_means(without_specks(clear, faint, mpp), cell_px)
    tissue = tissue_share >= tiling.min_tissue_share
    inked = patch_means(ink, cell_px) >= _INKED_SHARE
    obscured = np.zeros(tissue.shape, np.uint8)
    obscured[tissue & (patch_means(folds, cell_px) >= _FOLDED_SHARE)] = Obscured.FOLD
    solid = (tissue_share >= _SOLID_SHARE) & ~inked
    near = ndimage.maximum_filter(solid, 2 * round(_STROKE_UM / 2 / tiling.patch_um) + 1)
    amid = between(solid, round(_WIDEST_STROKE_UM / tiling.patch_um))
    obscured[inked & (near | amid | (tissue_share >= _SOLID_SHARE))] = Obscured.INK
    return PatchClasses(tissue & ~inked & (obscured == 0), obscured)


def _ink_and_folds(
    small: np.ndarray, step: int, tissue: np.ndarray, mpp: float, drop_ink: bool
) -> tuple[np.ndarray, ...]:
    """Ink and folds in a picture `step` times smaller than the thumbnail, as masks of that.

    So they are found at one scale, whatever the patches' size.
    """
    height, width = tissue.shape
    ink = find_ink(small, mpp * step) if drop_ink else np.zeros(small.shape[:2], bool)
    folds = find_folds(small, tissue[::step, ::step] & ~ink, mpp * step)
    return tuple(mask.repeat(step, 0).repeat(step, 1)[:height, :width] for mask in (ink, folds))
