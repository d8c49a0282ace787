"""Exporting a slide's tissue mask as a PNG file."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..base.errors import UfcmilError
from ..base.files import atomic_path, require_writable
from ..base.progress import Progress
from ..base.settings import Tiling
from ..base.units import format_area
from ..features.tissue import find_tree
from ..slide.slide import WholeSlide
from ..slide.tree import describe_obscured

_LONGEST_PX = 2048


def write_mask(path: Path, slide: WholeSlide, tiling: Tiling, progress: Progress) -> str:
    """Write a PNG of the whole slide, white for the patches that would be assessed; describe it."""
    if path.suffix.lower() != ".png" or path.resolve() == slide.path.resolve():
        raise UfcmilError(f"{path}: the mask is a PNG file of its own. Give a new name in .png.")
    require_writable(path.parent)
    finest = find_tree(slide.tolerating_damage()[0], tiling, progress)[-1]
    scale = min(1, _LONGEST_PX / max(slide.size))
    shape = tuple(max(1, round(side * scale)) for side in slide.size[::-1])
    mask = finest.to_picture(finest.assessed, shape, slide.size)
    with atomic_path(path) as partial:
        Image.fromarray(mask * np.uint8(255)).save(partial, "PNG")
    assessed = format_area(finest.tissue.sum() * tiling.patch_mm2)
    obscured = describe_obscured(finest.obscured_patches, tiling) or "nothing"
    return f"{path}: {assessed} would be assessed. Obscured: {obscured}."
