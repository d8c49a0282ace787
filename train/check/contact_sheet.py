"""Writes an HTML page with a thumbnail of every slide's tissue mask."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.segmentation import find_boundaries

from napari_ufcmil.base.errors import SlideError, UfcmilError
from napari_ufcmil.base.files import require_writable
from napari_ufcmil.base.progress import Progress, with_progress
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.features.tissue import find_tree
from napari_ufcmil.slide.renderer import SlideRenderer
from napari_ufcmil.slide.slide import open_slide

from ..cohort.cohort import LabelledSlide
from ..evaluation.reports.page import ReportSection, Thumbnail, write_page

_SIDE_PX = 256
_OUTLINE, _OBSCURED, _SHADE = (0, 110, 60), (255, 170, 0), 0.8
_LEGEND = (
    "What is outlined would be encoded. What is shaded would be taken as glass, and what is orange "
    "as tissue that is under ink, out of focus or folded."
)


def require_sheet_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise UfcmilError(f"{path}: the contact sheet is a web page. Give a name ending in .html.")
    require_writable(path.parent)


def write_contact_sheet(
    path: Path,
    slides: Sequence[LabelledSlide],
    classes: Classes,
    tiling: Tiling,
    progress: Progress,
) -> None:
    thumbnails = []
    for slide in with_progress(slides, progress, "Drawing tissue masks"):
        try:
            patches, jpeg = _mask_thumbnail(slide, tiling)
            caption = f"{slide.slide_id}, {classes.names[slide.label]}: {patches:,} finest patches"
            thumbnails.append(Thumbnail(caption, jpeg))
        except SlideError as error:
            thumbnails.append(Thumbnail(str(error), None))
    section = ReportSection(f"{len(slides)} slides", [_LEGEND], thumbnails=thumbnails)
    write_page(path, "Tissue masks", (), [section])
    logging.getLogger("ufcmil").info(f"The tissue masks: {path}")


def _mask_thumbnail(labelled: LabelledSlide, tiling: Tiling) -> tuple[int, bytes]:
    """Return a slide's number of finest tissue patches, and a JPEG that shows its mask."""
    with open_slide(labelled.path, labelled.given_mpp) as slide:
        level = find_tree(slide.tolerating_damage()[0], tiling)[-1]
        picture = SlideRenderer(slide).whole(_SIDE_PX).copy()
    tissue = level.to_picture(level.assessed, picture.shape[:2], slide.size)
    picture[~tissue] = _SHADE * picture[~tissue]
    if level.obscured is not None:
        obscured = level.to_picture(level.obscured, picture.shape[:2], slide.size) > 0
        picture[obscured] = np.add(picture[obscured], _OBSCURED) // 2
    picture[find_boundaries(np.pad(tissue, 1), mode="inner")[1:-1, 1:-1]] = _OUTLINE
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=80, subsampling=0)
    return int(level.tissue.sum()), buffer.getvalue()
