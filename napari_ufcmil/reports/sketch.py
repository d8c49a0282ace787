"""Lines, labels and a scale bar, drawn on a picture of a part of a slide."""

import math

import numpy as np
import shapely
from PIL import Image, ImageDraw
from shapely.geometry.base import BaseGeometry

from ..base.units import round_length
from ..results.outlines import rings
from ..reviews.marks.rulers import Ruler
from ..slide.decoder import Box
from .fonts import picture_font

_LEAST_LETTER_PX = 18
# A scale bar takes at most this share of the picture's width.
_BAR_SHARE = 0.3


class Sketch:
    """An `[H, W, 3]` picture of `box`. Shapes are given in base pixels."""

    def __init__(self, picture: np.ndarray, box: Box) -> None:
        self.image, self._box = Image.fromarray(picture), box
        self._draw, self._zoom = ImageDraw.Draw(self.image), self.image.width / (box[2] - box[0])
        self._line_px = max(2, max(self.image.size) // 330)
        self._letter_px = max(_LEAST_LETTER_PX, max(self.image.size) // 34)
        self._labels: list[BaseGeometry] = []

    def outline(self, shape: BaseGeometry, colour: str) -> None:
        for ring in rings(shape):
            self._line(self._on_picture(ring), colour)

    def ruler(self, ruler: Ruler, text: str, colour: str) -> None:
        """Draw a ruler with its length. One that is too short to see is left out."""
        ends = self._on_picture(np.reshape(ruler, (2, 2)))
        length, (x, y) = math.dist(*ends), ends.mean(0)
        if length < 2 * self._letter_px:
            return
        tick = (ends[1] - ends[0])[::-1] * (1, -1) * self._letter_px / 3 / length
        for line in (ends, *(np.array([end - tick, end + tick]) for end in ends)):
            self._line(line, "black")
        if length < 8 * self._letter_px:  # its label would hide it
            y = ends[:, 1].max() + 1.2 * self._letter_px
        if 0 <= x < self.image.width and 0 <= y < self.image.height:
            self._label(x, y, text, colour)

    def label_above(self, shape: BaseGeometry, text: str, colour: str) -> None:
        if shown := shapely.get_coordinates(shape & shapely.box(*self._box)).tolist():
            x, y = self._on_picture(np.array(min(shown, key=lambda point: point[1])))
            self._label(x, y - self._letter_px, text, colour)

    def scale_bar(self, mpp: float) -> None:
        """Draw a bar of a round length in the lower left corner."""
        millimetres = round_length(_BAR_SHARE * self.image.width / self._zoom * mpp / 1000)
        text, font = f"{millimetres:g} mm", picture_font(self._letter_px)
        length, gap = millimetres * 1000 / mpp * self._zoom, self._letter_px / 3
        bottom = self.image.height - gap
        right = 2 * gap + max(length, font.getlength(text))
        self._draw.rectangle((0, bottom - 5.5 * gap, right, self.image.height), "white")
        self._draw.rectangle((gap, bottom - 0.8 * gap, gap + length - 1, bottom), "black")
        self._draw.text((gap, bottom - 1.8 * gap), text, "black", font, anchor="ls")

    def _on_picture(self, points: np.ndarray) -> np.ndarray:
        return (points - self._box[:2]) * self._zoom

    def _line(self, points: np.ndarray, colour: str) -> None:
        self._draw.line(points.ravel().tolist(), "white", self._line_px + 2, "curve")
        self._draw.line(points.ravel().tolist(), colour, self._line_px, "curve")

    def _label(self, x: float, y: float, text: str, colour: str) -> None:
        """Draw text on a filled box, inside the picture and clear of earlier labels if it can."""
        font = picture_font(self._letter_px)
        half = np.array([font.getlength(text) / 2 + self._letter_px / 4, 0.65 * self._letter_px])
        tried = [
            np.clip((x, y + 2.2 * half[1] * step), half, self.image.size - half)
            for step in (0, 1, -1)
        ]
        for centre in tried:
            box = shapely.box(*(centre - half), *(centre + half))
            if not any(box.intersects(each) for each in self._labels):
                self._labels.append(box)
                self._draw.rounded_rectangle(box.bounds, half[1] / 3, colour)
                self._draw.text(tuple(centre), text, "white", font, anchor="mm")
                return
