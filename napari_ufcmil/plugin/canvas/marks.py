"""Lines over the slide: hatching, outlines and rulers, equally thin at any zoom."""

import math
from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
import shapely
from qtpy.QtCore import QLineF, QPointF, QRect, QRectF, Qt
from qtpy.QtGui import QBrush, QColor, QImage, QPainter, QPainterPath, QPen, QPolygonF, QTransform

from ...results.maps import OBSCURED_RGB, UNFAMILIAR_RGB, PatchMap, looked_into, unfamiliar_grid
from ...results.regions import Region
from ...results.result import Result
from ...reviews.review import DECISIONS, REDRAWN, RULER_COLOUR, Review, Ruler, ruler_length
from ...reviews.strokes import COLOURS, Kind, Stroke
from ...slide.tree import PatchLevel, row_runs
from ..map_choice import WASH

HATCH = QBrush(QColor(70, 70, 70, 90), Qt.BrushStyle.BDiagPattern)
CROSSED = QBrush(QColor(*OBSCURED_RGB), Qt.BrushStyle.CrossPattern)
_OUTLINED_PX = 32  # smaller patches would vanish under their outlines
_LOOKED_INTO = "#101010"
DECISION_COLOURS = {
    "confirmed": COLOURS[Kind.LESION],
    "rejected": COLOURS[Kind.NOT_LESION],
    REDRAWN: COLOURS[Kind.LESION],
    "": "#101010",
}


def as_transform(matrix: np.ndarray) -> QTransform:
    return QTransform(*matrix[:2].T.ravel().tolist())


class MapMarks:
    """What one result adds to its maps. Painters are in screen pixels."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self._shaded: dict[int, list[tuple[QBrush, np.ndarray]]] = {}
        self._looked_into: dict[PatchMap, list[QLineF]] = {}
        self._around: dict[PatchMap, list[tuple[QPen, list[QLineF]]]] = {}

    def paint(
        self, painter: QPainter, to_screen: QTransform, patch_map: PatchMap, high_power: bool
    ) -> None:
        """Paint a map's marks. At high power they are faint, and lines stand in for its colours."""
        index = patch_map.index
        if index not in self._shaded:
            self._trace(index)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setOpacity(2 * WASH if high_power else 1)
        for brush, boxes in self._shaded[index]:
            # In screen pixels, so that the pattern keeps its spacing at any zoom.
            painter.setBrush(brush)
            if rectangles := _on_screen(boxes, to_screen, painter.viewport()):
                painter.drawRects(rectangles)
        painter.restore()
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setTransform(to_screen, True)
        patch_px = patch_map.level.size_base_px * math.hypot(to_screen.m11(), to_screen.m12())
        around = self._lines_of(patch_map) if high_power or patch_px > _OUTLINED_PX else []
        for pen, lines in (*around, (_pen(_LOOKED_INTO, 1), self._doubt_of(patch_map))):
            if lines:
                painter.setPen(pen)
                painter.drawLines(lines)
        painter.restore()

    def _lines_of(self, patch_map: PatchMap) -> list[tuple[QPen, list[QLineF]]]:
        if patch_map not in self._around:
            self._around[patch_map] = pens = []
            for ink, grid in patch_map.outlined():
                edges = self._edges(patch_map.level, grid)
                pens += [
                    (_pen("#303030", 4), edges),
                    (_pen(QColor.fromRgbF(*ink).name(), 2), edges),
                ]
        return self._around[patch_map]

    def _doubt_of(self, patch_map: PatchMap) -> list[QLineF]:
        if patch_map not in self._looked_into:
            looked = looked_into(self.result, patch_map)
            self._looked_into[patch_map] = self._edges(*looked) if looked else []
        return self._looked_into[patch_map]

    def _trace(self, index: int) -> None:
        level = self.result.tree[index]
        inherited = level.to_grid(~self.result.encoded_at(index), False)
        shaded = [(HATCH, ~level.assessed, level), (_dots(), inherited, level)]
        if (finest := self.result.tree[-1]).obscured is not None:
            shaded.append((CROSSED, finest.obscured > 0, finest))
        if (unfamiliar := unfamiliar_grid(self.result)) is not None:
            shaded.append((level_lines(), unfamiliar, finest))
        self._shaded[index] = [
            (brush, self._on_slide(row_runs(grid), own)) for brush, grid, own in shaded
        ]

    def _edges(self, level: PatchLevel, grid: np.ndarray) -> list[QLineF]:
        across = row_runs(np.diff(np.pad(grid, ((1, 1), (0, 0))), axis=0))[:, [0, 1, 2, 1]]
        down = row_runs(np.diff(np.pad(grid.T, ((1, 1), (0, 0))), axis=0))[:, [1, 0, 1, 2]]
        return [QLineF(*each) for each in self._on_slide(np.vstack([across, down]), level).tolist()]

    def _on_slide(self, cells: np.ndarray, level: PatchLevel) -> np.ndarray:
        return np.minimum(cells * level.size_base_px, self.result.slide.size * 2)


def _on_screen(boxes: np.ndarray, to_screen: QTransform, screen: QRect) -> list[QRect]:
    """The boxes that can be seen, in whole pixels, so that those that touch never overlap."""
    turn = np.array([[to_screen.m11(), to_screen.m12()], [to_screen.m21(), to_screen.m22()]])
    corners = boxes.reshape(-1, 2, 2) @ turn + (to_screen.dx(), to_screen.dy())
    corners = np.rint(corners.clip(0, (screen.width(), screen.height()))).astype(int)
    sizes = np.ptp(corners, axis=1)
    return [QRect(*each) for each in np.hstack([corners.min(1), sizes])[sizes.all(1)].tolist()]


@cache
def level_lines() -> QBrush:
    """Dark lines with a light edge, which show on any tissue and in a patch of a few pixels."""
    tile = QImage(1, 5, QImage.Format.Format_ARGB32_Premultiplied)
    tile.fill(0)
    tile.setPixelColor(0, 0, QColor(*UNFAMILIAR_RGB))
    tile.setPixelColor(0, 1, QColor(170, 255, 220, 170))
    return QBrush(tile)


@cache
def _dots() -> QBrush:
    tile = QImage(8, 8, QImage.Format.Format_ARGB32_Premultiplied)
    tile.fill(0)
    for x, y in np.ndindex(2, 2):
        tile.setPixelColor(x, y, QColor(40, 40, 40, 150))
    return QBrush(tile)


def paint_regions(
    painter: QPainter, to_screen: QTransform, review: Review, current: Region | None
) -> None:
    """Outline the regions that were decided on, and more boldly the one that the tour is at."""
    decided = {wkt: DECISIONS[yes] for wkt, yes in review.regions.items()}
    for wkt, decision in (({current.wkt: ""} if current else {}) | decided).items():
        width = 3 if current and wkt == current.wkt else 2
        _paint_outline(painter, to_screen, wkt, DECISION_COLOURS[decision], width)


def paint_strokes(painter: QPainter, to_screen: QTransform, strokes: Iterable[Stroke]) -> None:
    for stroke in strokes:
        _paint_outline(painter, to_screen, stroke.wkt, COLOURS[stroke.kind], 2)


def _paint_outline(
    painter: QPainter, to_screen: QTransform, wkt: str, colour: str, width: int
) -> None:
    if to_screen.mapRect(_outline(wkt).boundingRect()).intersects(QRectF(painter.viewport())):
        path = to_screen.map(_outline(wkt))
        painter.strokePath(path, _pen("white", width + 2))
        painter.strokePath(path, _pen(colour, width))


def paint_rulers(
    painter: QPainter, to_screen: QTransform, rulers: Iterable[Ruler], mpp: float | None
) -> None:
    for ruler in rulers:
        line = to_screen.map(QLineF(*ruler))
        tick = line.normalVector().unitVector() if line.length() else QLineF()
        reach = 6 * (tick.p2() - tick.p1())
        lines = [line, *(QLineF(end - reach, end + reach) for end in (line.p1(), line.p2()))]
        for colour, width in (("white", 4), (RULER_COLOUR, 2)):
            painter.setPen(_pen(colour, width))
            painter.drawLines(lines)
        paint_tag(painter, line.center() + QPointF(8, 8), ruler_length(ruler, mpp), RULER_COLOUR)


def paint_tag(painter: QPainter, corner: QPointF, text: str, background: str = "#202020") -> None:
    metrics = painter.fontMetrics()
    box = QRectF(corner.x(), corner.y(), metrics.horizontalAdvance(text) + 10, metrics.height() + 4)
    painter.fillRect(box, QColor(background))
    painter.setPen(QColor("white"))
    painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)


@lru_cache(maxsize=2**16)  # above the outlines of a slide, or each paint would make them all anew
def _outline(wkt: str) -> QPainterPath:
    path = QPainterPath()
    for ring in shapely.get_rings(shapely.get_parts(shapely.from_wkt(wkt))):
        path.addPolygon(QPolygonF([QPointF(*xy) for xy in shapely.get_coordinates(ring).tolist()]))
    return path


def _pen(colour: str, width: int) -> QPen:
    pen = QPen(QColor(colour), width)
    pen.setCosmetic(True)
    return pen
