"""A slide's tissue as Qt paints it, for the panes in which napari's layer is not seen."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from qtpy.QtCore import QPointF, QRectF
from qtpy.QtGui import QImage, QPainter, QPolygonF, QTransform

from ...base.progress import Progress
from ...slide.decoder import Box
from ...slide.overview import Overview
from ...slide.renderer import SlideRenderer
from ...slide.slide import WholeSlide
from ..canvas.painting import zoom_of
from ..canvas.view import Tone
from ..common.tasks import TaskManager
from ..common.widgets import as_image

_TILE_PX, _MOST_TILES, _TILES_A_TASK = 384, 192, 3
# A level is used until it would be enlarged by this power of two.
_BLUR = 0.3


class _Tile(NamedTuple):
    """A square of the slide, shrunk by two to the power of `level`."""

    level: int
    column: int
    row: int


class TissuePicture:
    """Reads tiles in the background, those in view first, and calls `redraw` as they arrive."""

    def __init__(
        self,
        slide: WholeSlide,
        overview: Overview | None,
        redraw: Callable[[], object],
        tasks: TaskManager,
    ) -> None:
        self.slide, self._renderer, self._redraw = slide, SlideRenderer(slide, overview), redraw
        self._runner = tasks.runner(self._read_wanted)
        self._tiles: OrderedDict[_Tile, tuple[Tone, QImage]] = OrderedDict()
        self._whole = _Tile(max(math.ceil(math.log2(max(slide.size) / _TILE_PX)), 0), 0, 0)
        self._in_view: list[_Tile] = []
        self._wanted: list[_Tile] = []
        self._tone = Tone()

    @property
    def is_sharp(self) -> bool:
        """Whether all that was last painted has been read."""
        return bool(self._in_view) and not any(map(self._lacks, self._in_view))

    def paint(self, painter: QPainter, to_screen: QTransform, area: QRectF, tone: Tone) -> None:
        """Paint an area of the screen. Coarser tiles stand in for those that are not yet read."""
        ratio = painter.device().devicePixelRatioF()
        level = math.floor(_BLUR - math.log2(zoom_of(to_screen) * ratio))
        level, seen = min(max(level, 0), self._whole.level), to_screen.inverted()[0]
        self._in_view = self._tiles_in(seen.map(QPolygonF(area)), level)
        margin = _TILE_PX / ratio
        around = seen.map(QPolygonF(area.adjusted(-margin, -margin, margin, margin)))
        wanted = dict.fromkeys([self._whole, *self._in_view, *self._tiles_in(around, level)])
        self._wanted, self._tone = [*wanted][: max(_MOST_TILES // 2, len(self._in_view) + 1)], tone
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)  # it would show the seams
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.setTransform(to_screen, True)
        for tile in sorted({*filter(None, map(self._best_for, self._in_view))}, reverse=True):
            self._tiles.move_to_end(tile)
            painter.drawImage(self._rectangle(tile), self._tiles[tile][1])
        painter.restore()
        self._read_wanted()

    def close(self) -> None:
        self._runner.cancel()

    def _box(self, tile: _Tile) -> Box:
        side, (width, height) = _TILE_PX << tile.level, self.slide.size
        left, top = tile.column * side, tile.row * side
        return left, top, min(left + side, width), min(top + side, height)

    def _rectangle(self, tile: _Tile) -> QRectF:
        box = self._box(tile)
        return QRectF(QPointF(*box[:2]), QPointF(*box[2:]))

    def _tiles_in(self, shape: QPolygonF, level: int) -> list[_Tile]:
        side, box = _TILE_PX << level, shape.boundingRect() & QRectF(0, 0, *self.slide.size)
        tiles = (
            _Tile(level, column, row)
            for row in range(int(box.top() // side), math.ceil(box.bottom() / side))
            for column in range(int(box.left() // side), math.ceil(box.right() / side))
        )
        return [each for each in tiles if shape.intersects(QPolygonF(self._rectangle(each)))]

    def _best_for(self, tile: _Tile) -> _Tile | None:
        while tile not in self._tiles and tile != self._whole:
            tile = _Tile(tile.level + 1, tile.column // 2, tile.row // 2)
        return tile if tile in self._tiles else None

    def _lacks(self, tile: _Tile) -> bool:
        return tile not in self._tiles or self._tiles[tile][0] != self._tone

    def _read_wanted(self) -> None:
        if not self._runner.busy and (missing := [*filter(self._lacks, self._wanted)]):
            work = partial(self._read, missing[:_TILES_A_TASK], self._tone)
            self._runner.start(work, self._keep, lambda _: self._wanted.clear())

    def _read(
        self, tiles: list[_Tile], tone: Tone, progress: Progress
    ) -> Iterator[tuple[_Tile, Tone, QImage]]:
        for tile in tiles:
            left, top, right, bottom = box = self._box(tile)
            longest_px = math.ceil(max(right - left, bottom - top) / 2**tile.level)
            pixels = self._renderer.shown(box, longest_px, progress)
            image = as_image(tone.applied_to(pixels) if any(tone) else pixels)
            yield tile, tone, image.convertToFormat(QImage.Format.Format_RGB32)

    def _keep(self, read: tuple[_Tile, Tone, QImage]) -> None:
        self._tiles[read[0]] = read[1:]
        needed = {*self._wanted}
        for tile in [e for e in self._tiles if e not in needed][
            : max(len(self._tiles) - _MOST_TILES, 0)
        ]:
            del self._tiles[tile]
        if read[0] in (self._whole, *self._in_view):
            self._redraw()
