"""Thumbnails and crops of a slide. A file's label and macro images are never read."""

import math

import numpy as np

from ..base.errors import SlideError
from ..base.progress import Progress, no_progress
from .colour import for_display
from .decoder import Box
from .overview import GREY, Overview, grey
from .slide import WholeSlide


class SlideRenderer:
    """Renders any box of a slide at any size, using the overview where the pyramid ends."""

    def __init__(self, slide: WholeSlide, overview: Overview | None = None) -> None:
        self._slide = slide
        self._overview = overview or Overview(slide)

    def raw(self, box: Box, longest_px: int, progress: Progress = no_progress) -> np.ndarray:
        """A box in base pixels, in the file's own colours, with a longer side of `longest_px`.

        What cannot be decoded is grey.
        """
        left, top, right, bottom = box
        downsample = max(right - left, bottom - top) / longest_px
        width, height = (max(1, round(side / downsample)) for side in (right - left, bottom - top))
        reader = self._overview.coarsest_for(downsample, progress)
        shrunk = max(self._slide.size) / max(reader.size)
        reader = reader.read_quickly()
        return reader.tolerating_damage(GREY)[0].read_downsampled(
            left / shrunk, top / shrunk, downsample / shrunk, (width, height)
        )

    def shown(self, box: Box, longest_px: int, progress: Progress = no_progress) -> np.ndarray:
        """`raw` in display colours, or grey if it cannot be decoded."""
        try:
            return for_display(self.raw(box, longest_px, progress), self._slide.source.info)
        except SlideError:
            sides = np.subtract(box[2:], box[:2])
            return grey(*(math.ceil(side) for side in sides * longest_px / sides.max()))

    def whole(self, longest_px: int, progress: Progress = no_progress) -> np.ndarray:
        """A thumbnail of the whole slide, in display colours."""
        return self.shown((0, 0, *self._slide.size), longest_px, progress)
