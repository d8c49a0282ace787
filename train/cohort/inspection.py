"""Opens a cohort's slides before encoding, and collects what is wrong with them."""

import math
from dataclasses import dataclass, field

from napari_ufcmil.base.errors import ScaleError, SlideError
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.features.extractor import require_fine_enough
from napari_ufcmil.features.tissue import grid_shape
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.tables.problems import ProblemGroups

from .cohort import LabelledSlide

# A slide's area in finest patches with its warnings, or else its error.
Opened = tuple[int, list[str]] | SlideError


def try_opening(slide: LabelledSlide, tiling: Tiling) -> Opened:
    try:
        with open_slide(slide.path, slide.given_mpp) as opened:
            require_fine_enough(opened, tiling)
            return math.prod(grid_shape(opened, tiling)), opened.warnings
    except SlideError as error:
        return error


@dataclass
class FileInspection:
    """What opening a cohort's files showed.

    `areas` has each usable slide's area in finest patches. `unscaled` has the ids of slides whose
    scale is missing or too coarse, and `errors` their messages, which stop a run. A slide that
    is `unreadable` is only left out.
    """

    areas: dict[LabelledSlide, int] = field(default_factory=dict)
    unscaled: list[str] = field(default_factory=list)
    unreadable: dict[LabelledSlide, str] = field(default_factory=dict)
    errors: ProblemGroups = field(default_factory=ProblemGroups)
    warnings: ProblemGroups = field(default_factory=ProblemGroups)

    def add(self, slide: LabelledSlide, opened: Opened) -> None:
        if isinstance(opened, ScaleError):
            self.unscaled.append(slide.slide_id)
            self.errors.add(slide.slide_id, slide.path, str(opened))
        elif isinstance(opened, SlideError):
            self.unreadable[slide] = str(opened)
        else:
            self.areas[slide], warnings = opened
            for warning in warnings:
                self.warnings.add(slide.slide_id, slide.path, f"{slide.path}: {warning}")
