"""From a thumbnail to what each finest patch holds: glass, tissue, or tissue that is obscured."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from ...base.settings import Tiling
from ..tree import Obscured
from .first import first_tissue_mask
from .folds import find_folds
from .glass import on_white_glass
from .ink import find_ink
from .stain import between, stained, without_specks

_MARKS_MPP = 16
_INKED_SHARE, _FOLDED_SHARE, _SOLID_SHARE = 0.15, 0.25, 0.2
# What a stroke hides cannot be seen, so tissue is taken to go on beneath it for half its width.
_STROKE_UM, _WIDEST_STROKE_UM = 800, 2400


class Found(NamedTuple):
    """Two finest grids: True for tissue that can be assessed, and an `Obscured` value or 0."""

    tissue: np.ndarray
    obscured: np.ndarray


def patches_in(thumbnail: np.ndarray, cell_px: int, tiling: Tiling) -> Found:
    """Sort the patches of an RGB thumbnail, in which each has `cell_px` pixels a side."""
    mpp, shape = tiling.patch_um / cell_px, np.floor_divide(thumbnail.shape[:2], cell_px)
    obscured = np.zeros(shape, np.uint8)

    def share(mask: np.ndarray) -> np.ndarray:
        return mask.reshape(shape[0], cell_px, shape[1], cell_px).mean((1, 3))

    if tiling.detection == 1:
        mask = first_tissue_mask(thumbnail, mpp, tiling)
        return Found(share(mask) >= tiling.min_tissue_share, obscured)
    thumbnail = on_white_glass(thumbnail)
    clear, faint = stained(thumbnail, tiling)
    ink, folds = _marks(thumbnail, clear, mpp, tiling.drop_ink)
    tissue_share = share(without_specks(clear & ~ink, faint & ~ink, mpp))
    tissue, inked = tissue_share >= tiling.min_tissue_share, share(ink) >= _INKED_SHARE
    obscured[tissue & (share(folds) >= _FOLDED_SHARE)] = Obscured.FOLD
    solid = (tissue_share >= _SOLID_SHARE) & ~inked
    near = ndimage.maximum_filter(solid, 2 * round(_STROKE_UM / 2 / tiling.patch_um) + 1)
    amid = between(solid, round(_WIDEST_STROKE_UM / tiling.patch_um))
    obscured[inked & (near | amid | (tissue_share >= _SOLID_SHARE))] = Obscured.INK
    return Found(tissue & ~inked & (obscured == 0), obscured)


def _marks(
    thumbnail: np.ndarray, tissue: np.ndarray, mpp: float, drop_ink: bool
) -> tuple[np.ndarray, ...]:
    """Ink and folds, found at one scale whatever the patches' size, as masks of the thumbnail."""
    step, (height, width) = max(1, round(_MARKS_MPP / mpp)), tissue.shape
    small = np.asarray(Image.fromarray(thumbnail).reduce(step))
    ink = find_ink(small, mpp * step) if drop_ink else np.zeros(small.shape[:2], bool)
    folds = find_folds(small, tissue[::step, ::step] & ~ink, mpp * step)
    return tuple(mask.repeat(step, 0).repeat(step, 1)[:height, :width] for mask in (ink, folds))
