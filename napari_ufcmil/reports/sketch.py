"""Lines, labels and a scale bar, drawn on a picture of a part of a slide."""

import math
from collections.abc import Iterable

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
# Where a label is tried: on which sides of its point, and how many letters away.
_SIDES, _GAPS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)]), (0.4, 1.2)


class Sketch:
    """An `[H, W, 3]` picture of `box`. Shapes are given in base pixels."""

    def __init__(self, picture: np.ndarray, box: Box) -> None:
        self.image, self._box = Image.fromarray(picture), box
        self._draw, self._zoom = ImageDraw.Draw(self.image), self.image.width / (box[2] - box[0])
        self._line_px = max(2, max(self.image.size) // 330)
        self._letter_px = max(_LEAST_LETTER_PX, max(self.image.size) // 34)
        self._labels: list[BaseGeometry] = []
        self._kept_clear: BaseGeometry = shapely.Polygon()

    def keep_clear(self, shapes: Iterable[BaseGeometry]) -> None:
        """Have the labels avoid these shapes."""
        hulls = shapely.transform([each.convex_hull for each in shapes], self._on_picture)
        self._kept_clear = shapely.union_all(shapely.buffer(hulls, self._line_px))

    def outline(self, shape: BaseGeometry, colour: str) -> None:
        for ring in rings(shape):
            self._line(self._on_picture(ring), colour)

    def ruler(self, ruler: Ruler, text: str, colour: str) -> None:
        """Draw a ruler with its length. One that is too short to see is left out."""
        ends = self._on_picture(np.reshape(ruler, (2, 2)))
        length = math.dist(*ends)
        if length < 2 * self._letter_px:
            return
        tick = (ends[1] - ends[0])[::-1] * (1, -1) * self._letter_px / 3 / length
        for line in (ends, *(np.array([end - tick, end + tick]) for end in ends)):
            self._line(line, "black")
        if self._shows(middle := ends.mean(0)):
            # Beyond an end, the label hides nothing that is measured.
            first, last = ends[ends[:, 1].argsort()]
            way = (last - first) / length
            beyond = [each for each in ((last, way), (first, -way)) if self._shows(each[0])]
            self._label(beyond or [(middle, way)], text, colour)

    def label_above(self, shape: BaseGeometry, text: str, colour: str) -> None:
        if len(shown := shapely.get_coordinates(shape & shapely.box(*self._box))):
            top = self._on_picture(shown[shown[:, 1].argmin()])
            self._label([(top, np.array([0, -1]))], text, colour)

    def scale_bar(self, mpp: float) -> None:
        """Draw a bar of a round length in the lower left corner."""
        millimetres = round_length(_BAR_SHARE * self.image.width / self._zoom * mpp / 1000)
        text, font = f"{millimetres:g} mm", picture_font(self._letter_px)
        length, gap = millimetres * 1000 / mpp * self._zoom, self._letter_px / 3
        bottom = self.image.height - gap
        right = 2 * gap + max(length, font.getlength(text))
        self._labels.append(ground := shapely.box(0, bottom - 5.5 * gap, right, self.image.height))
        self._draw.rectangle(ground.bounds, "white")
        self._draw.rectangle((gap, bottom - 0.8 * gap, gap + length - 1, bottom), "black")
        self._draw.text((gap, bottom - 1.8 * gap), text, "black", font, anchor="ls")

    def _on_picture(self, points: np.ndarray) -> np.ndarray:
        return (points - self._box[:2]) * self._zoom

    def _shows(self, point: np.ndarray) -> bool:
        return bool(((point >= 0) & (point < self.image.size)).all())

    def _line(self, points: np.ndarray, colour: str) -> None:
        self._draw.line(points.ravel().tolist(), "white", self._line_px + 2, "curve")
        self._draw.line(points.ravel().tolist(), colour, self._line_px, "curve")

    def _label(self, anchors: list[tuple[np.ndarray, np.ndarray]], text: str, colour: str) -> None:
        """Draw text on a filled box, beside one of the points and preferably in its direction.

        The box is inside the picture and clear of earlier labels, and covers as little as it can.
        """
        font, size = picture_font(self._letter_px), np.array(self.image.size)
        half = np.array([font.getlength(text) / 2 + self._letter_px / 4, 0.65 * self._letter_px])
        centres = [
            np.clip(point + side * (half + gap * self._letter_px), half, size - half)
            for gap in _GAPS
            for point, way in anchors
            for side in sorted(_SIDES, key=(-way).dot)
        ]
        boxes = (shapely.box(*(each - half), *(each + half)) for each in centres)
        free = [each for each in boxes if not shapely.intersects(each, self._labels).any()]
        if box := min(free, key=lambda each: (each & self._kept_clear).area, default=None):
            self._labels.append(box)
            self._draw.rounded_rectangle(box.bounds, half[1] / 3, colour)
            self._draw.text(box.centroid.coords[0], text, "white", font, anchor="mm")
