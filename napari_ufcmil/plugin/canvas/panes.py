"""All resolutions side by side: panes that show one field, and move together."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from qtpy.QtCore import QPointF, QRectF
from qtpy.QtGui import QImage, QPainter, QTransform

from ...base import units
from ...reports.wording.words import in_her_words
from ...results.maps import UNCERTAINTY, PatchMap
from ...slide.pictures import Pictures
from ...slide.source import Box
from ...slide.tree import PatchLevel
from ..job import Lane
from ..widgets import as_image
from .view import View


class Pane(NamedTuple):
    area: QRectF
    title: str
    patch_map: PatchMap | None


def title_of(kind: str, level: PatchLevel) -> str:
    return f"{in_her_words(kind)} at {units.power(level.mpp)}"


def panes_of(view: View) -> list[Pane]:
    """The panes to draw: one without a title, unless they are side by side."""
    viewed, (columns, rows), (width, height) = view.viewed, view.pane_grid, view.pane_size
    if viewed.result is None or columns * rows == 1:
        return [Pane(QRectF(0, 0, width, height), "", viewed.shown)]
    kind = viewed.choice.kind_in(viewed.maps)
    # The conformal maps have one level, so they take the pane that is otherwise bare.
    by_level = viewed.maps[kind][0].index >= 0
    levels = viewed.maps[kind if by_level else UNCERTAINTY]
    contents: list[tuple[str, PatchMap | None]] = [
        (title_of(kind if by_level else UNCERTAINTY, level), levels[n])
        if n < len(levels)
        else (f"{units.power(level.mpp)}: not analysed yet", None)
        for n, level in enumerate(viewed.result.tree)
    ]
    contents.append(("Tissue", None) if by_level else (in_her_words(kind), viewed.maps[kind][0]))
    return [
        Pane(QRectF(n % columns * width, n // columns * height, width, height), *content)
        for n, content in enumerate(contents)
    ]


class FieldPicture:
    """The tissue in the panes' field, read once for all of them and off the interface's thread."""

    def __init__(self, view: View, arrived: Callable[[], None]) -> None:
        self.view = view
        self._pictures = Pictures(view.viewed.slide, view.viewed.overview)
        self._lane = Lane(arrived)
        self._asked: tuple[Box, int] | None = None
        self._have: tuple[Box, QImage] | None = None

    def paint(
        self, painter: QPainter, to_screen: QTransform, thumbnail: np.ndarray | None, ratio: float
    ) -> None:
        """Paint what is read so far. `ratio` is device pixels per screen pixel."""
        self._ask(ratio)
        whole = (0, 0, *self.view.viewed.slide.size)
        painter.save()
        painter.setTransform(to_screen, True)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        for picture in (None if thumbnail is None else (whole, as_image(thumbnail)), self._have):
            if picture:
                box, image = picture
                painter.drawImage(QRectF(QPointF(*box[:2]), QPointF(*box[2:])), image)
        painter.restore()

    def stop(self) -> None:
        self._lane.stop()

    def _ask(self, ratio: float) -> None:
        field = np.rint(self.view.field(self.view.pane_size))
        left, top, right, bottom = field.clip(0, self.view.viewed.slide.size * 2).tolist()
        longest = round(max(right - left, bottom - top) * min(self.view.zoom * ratio, 1))
        wanted = ((left, top, right, bottom), longest)
        if self._lane.busy or wanted == self._asked or min(right - left, bottom - top, longest) < 1:
            return
        self._asked = wanted
        read = partial(self._pictures.shown, *wanted)
        self._lane.start(lambda progress: [read(progress)], partial(self._keep, wanted[0]))

    def _keep(self, box: Box, pixels: np.ndarray) -> None:
        self._have = (box, as_image(pixels))


def paint_map(
    painter: QPainter, to_screen: QTransform, patch_map: PatchMap, opacity: float
) -> None:
    bottom, right = np.array(patch_map.grid.shape) * patch_map.level.size_base_px
    painter.save()
    painter.setTransform(to_screen, True)
    painter.setOpacity(opacity)
    painter.drawImage(QRectF(0, 0, right, bottom), _map_image(patch_map))
    painter.restore()


@lru_cache(maxsize=8)
def _map_image(patch_map: PatchMap) -> QImage:
    return as_image(patch_map.pixels())
