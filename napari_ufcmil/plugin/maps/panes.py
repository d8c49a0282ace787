"""The panes of the canvas: all resolutions side by side, or two slides. They move together."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from qtpy.QtCore import QRectF
from qtpy.QtGui import QImage, QPainter, QTransform

from ...base import units
from ...reports.wording.maps import MapKind, map_label
from ...slide.tree import PatchLevel
from ..canvas.slide_maps import AnyMap, SlideMaps
from ..canvas.viewport import Viewport
from ..common.widgets import as_image

_IMAGES: WeakKeyDictionary[AnyMap, QImage] = WeakKeyDictionary()


class Pane(NamedTuple):
    """A part of the canvas, in screen pixels, and the map in it."""

    area: QRectF
    title: str
    patch_map: AnyMap | None


def _caption(kind: str, level: PatchLevel) -> str:
    return f"{map_label(kind)} at {units.format_magnification(level.mpp)}"


def own_area(viewport: Viewport) -> QRectF:
    """Where napari shows the open slide."""
    return _area(viewport, viewport.half if viewport.is_halved else 0)


def partner_area(viewport: Viewport) -> QRectF | None:
    if viewport.is_halved:
        return _area(viewport, not viewport.half)
    return _area(viewport, 0) if viewport.covered and not viewport.side_by_side else None


def _area(viewport: Viewport, column: int | None) -> QRectF:
    width, height = viewport.pane_size
    return QRectF(width * (column or 0), 0, width, height)


def panes_of(viewport: Viewport) -> list[Pane]:
    """The open slide's panes: one without a title, unless they are side by side or covered."""
    viewed, columns, (width, height) = viewport.viewed, viewport.pane_grid[0], viewport.pane_size
    if not (viewport.side_by_side and (maps := viewed.maps)):
        return [] if viewport.covered else [Pane(own_area(viewport), "", viewed.shown_map)]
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
