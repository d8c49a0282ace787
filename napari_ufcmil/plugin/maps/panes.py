"""All resolutions side by side: panes that show one field, and move together."""

from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from qtpy.QtCore import QPointF, QRectF
from qtpy.QtGui import QImage, QPainter, QTransform
from qtpy.QtWidgets import QWidget

from ...base import units
from ...reports.wording.maps import MapKind, map_label
from ...slide.decoder import Box
from ...slide.renderer import SlideRenderer
from ...slide.tree import PatchLevel
from ..canvas.controller import CanvasController
from ..canvas.layers import ViewedSlide
from ..canvas.slide_maps import AnyMap, SlideMaps
from ..canvas.view import Tone
from ..canvas.viewport import Viewport
from ..common.tasks import TaskManager
from ..common.widgets import as_image

_IMAGES: WeakKeyDictionary[AnyMap, QImage] = WeakKeyDictionary()


class Pane(NamedTuple):
    """A part of the canvas, in screen pixels, and the map in it."""

    area: QRectF
    title: str
    patch_map: AnyMap | None


def _caption(kind: str, level: PatchLevel) -> str:
    return f"{map_label(kind)} at {units.format_magnification(level.mpp)}"


def panes_of(viewport: Viewport) -> list[Pane]:
    """The panes to draw: one without a title, unless they are side by side."""
    viewed, (columns, rows) = viewport.viewed, viewport.pane_grid
    width, height = viewport.pane_size
    if (maps := viewed.maps) is None or columns * rows == 1:
        return [Pane(QRectF(0, 0, width, height), "", viewed.shown_map)]
    kind = viewed.choice.kind_in(maps)
    # The conformal maps have one level, so they take the pane that is otherwise bare.
    by_level = maps.by_kind[kind][0].index >= 0
    levels = {each.index: each for each in maps.by_kind[kind if by_level else MapKind.UNCERTAINTY]}
    contents: list[tuple[str, AnyMap | None]] = [
        (_caption(levels[n].kind, level), levels[n])
        if n in levels
        else (f"{units.format_magnification(level.mpp)}: being analysed", None)
        for n, level in enumerate(maps.result.tree)
    ]
    contents.append(("Tissue", None) if by_level else (map_label(kind), maps.by_kind[kind][0]))
    return [
        Pane(QRectF(n % columns * width, n // columns * height, width, height), *content)
        for n, content in enumerate(contents)
    ]


class TissuePicture:
    """The tissue that the panes show, read in the background and once for all of them."""

    def __init__(self, overlay: QWidget, canvas: CanvasController, tasks: TaskManager) -> None:
        self._overlay, self._canvas = overlay, canvas
        self._runner = tasks.runner(on_finished=self.request)
        self._renderer: SlideRenderer | None = None
        self._requested: tuple[Box, int] | None = None
        self._latest: tuple[Box, np.ndarray] | None = None
        self._toned: tuple[Tone, QImage] | None = None
        canvas.moved.connect(self.request)
        canvas.map_changed.connect(self.request)

    def request(self) -> None:
        """Read the field in view, unless a read is under way. Its end then asks again."""
        viewport = self._canvas.viewport
        if not (viewport and viewport.side_by_side and viewport.is_2d) or self._runner.busy:
            return
        left, top, right, bottom = box = viewport.visible_box_on_slide()
        zoom = min(viewport.zoom * self._overlay.devicePixelRatioF(), 1)
        longest_px = round(max(right - left, bottom - top) * zoom)
        if (box, longest_px) == self._requested or min(right - left, bottom - top, longest_px) < 1:
            return
        self._requested = (box, longest_px)
        if self._renderer is None:
            self._renderer = SlideRenderer(viewport.viewed.slide, viewport.viewed.overview)
        read = partial(self._renderer.shown, box, longest_px)
        self._runner.start(lambda progress: [read(progress)], partial(self._keep, box))

    def paint(
        self,
        painter: QPainter,
        to_screen: QTransform,
        viewed: ViewedSlide,
        thumbnail: np.ndarray | None,
    ) -> None:
        """Paint the latest picture, over the whole slide's thumbnail."""
        painter.save()
        painter.setTransform(to_screen, True)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        if thumbnail is not None:
            painter.drawImage(
                QRectF(0, 0, *viewed.slide.size), as_image(viewed.tone.applied_to(thumbnail))
            )
        if self._latest:
            box, pixels = self._latest
            if not (self._toned and self._toned[0] == viewed.tone):
                self._toned = viewed.tone, as_image(viewed.tone.applied_to(pixels))
            image = self._toned[1]
            painter.drawImage(QRectF(QPointF(*box[:2]), QPointF(*box[2:])), image)
        painter.restore()

    def clear(self) -> None:
        self._runner.cancel()
        self._renderer = self._requested = self._latest = None

    def _keep(self, box: Box, pixels: np.ndarray) -> None:
        self._latest, self._toned = (box, pixels), None
        self._overlay.update()


def paint_map(
    painter: QPainter, to_screen: QTransform, maps: SlideMaps, shown: AnyMap, opacity: float
) -> None:
    bottom, right = np.multiply(maps.grid.shape, maps.grid.cell_base_px)
    painter.save()
    painter.setTransform(to_screen, True)
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, shown.kind == MapKind.COMBINED)
    painter.setOpacity(opacity)
    painter.drawImage(QRectF(0, 0, right, bottom), _map_image(maps, shown))
    painter.restore()


def _map_image(maps: SlideMaps, shown: AnyMap) -> QImage:
    if shown not in _IMAGES:
        _IMAGES[shown] = as_image(maps.pixels(shown))
    return _IMAGES[shown]
