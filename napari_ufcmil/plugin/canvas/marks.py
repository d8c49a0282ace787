"""Lines over the slide: hatching, outlines and rulers, equally thin at any zoom."""

from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
import shapely
from qtpy.QtCore import QLineF, QPointF, QRect, QRectF, Qt
from qtpy.QtGui import QBrush, QColor, QImage, QPainter, QPainterPath, QPen, QPolygonF, QTransform

from ...base import units
from ...results.maps import OBSCURED_RGB, UNFAMILIAR_RGB, looked_into, unfamiliar_grid
from ...results.regions import Region
from ...results.result import Result
from ...results.review import DECISIONS, Review, Ruler, ruler_px
from ...slide.tree import PatchLevel, row_runs

HATCH = QBrush(QColor(70, 70, 70, 90), Qt.BrushStyle.BDiagPattern)
CROSSED = QBrush(QColor(*OBSCURED_RGB), Qt.BrushStyle.CrossPattern)
_LOOKED_INTO = "#101010"
DECISION_COLOURS = {"confirmed": "#d55e00", "rejected": "#0072b2", "": "#101010"}
_RULER = "#00502f"


def as_transform(matrix: np.ndarray) -> QTransform:
    return QTransform(*matrix[:2].T.ravel().tolist())


class MapMarks:
    """What one result adds to its maps. Painters are in screen pixels."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self._shaded: dict[int, list[tuple[QBrush, np.ndarray]]] = {}
        self._looked_into: dict[int, list[QLineF]] = {}

    def paint(self, painter: QPainter, to_screen: QTransform, index: int) -> None:
        """Paint the marks of the map at `index`. The conformal rules' maps get no outlines."""
        if index not in self._shaded:
            self._trace(index)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setPen(Qt.PenStyle.NoPen)
        for brush, boxes in self._shaded[index]:
            # In screen pixels, so that the pattern keeps its spacing at any zoom.
            painter.setBrush(brush)
            if rectangles := _on_screen(boxes, to_screen, painter.viewport()):
                painter.drawRects(rectangles)
        painter.restore()
        if lines := self._looked_into[index]:
            painter.save()
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
            painter.setTransform(to_screen, True)
            painter.setPen(_pen(_LOOKED_INTO, 1))
            painter.drawLines(lines)
            painter.restore()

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
        edges = []
        if looked := looked_into(self.result, index):
            level, grid = looked
            across = row_runs(np.diff(np.pad(grid, ((1, 1), (0, 0))), axis=0))[:, [0, 1, 2, 1]]
            down = row_runs(np.diff(np.pad(grid.T, ((1, 1), (0, 0))), axis=0))[:, [1, 0, 1, 2]]
            edges = self._on_slide(np.vstack([across, down]), level).tolist()
        self._looked_into[index] = [QLineF(*edge) for edge in edges]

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
        path = to_screen.map(_outline(wkt))
        painter.strokePath(path, _pen("white", width + 2))
        painter.strokePath(path, _pen(DECISION_COLOURS[decision], width))


def paint_rulers(
    painter: QPainter, to_screen: QTransform, rulers: Iterable[Ruler], mpp: float | None
) -> None:
    for ruler in rulers:
        line = to_screen.map(QLineF(*ruler))
        tick = line.normalVector().unitVector() if line.length() else QLineF()
        reach = 6 * (tick.p2() - tick.p1())
        lines = [line, *(QLineF(end - reach, end + reach) for end in (line.p1(), line.p2()))]
        for colour, width in (("white", 4), (_RULER, 2)):
            painter.setPen(_pen(colour, width))
            painter.drawLines(lines)
        paint_tag(painter, line.center() + QPointF(8, 8), ruler_length(ruler, mpp), _RULER)


def ruler_length(ruler: Ruler, mpp: float | None) -> str:
    pixels = ruler_px(ruler)
    return units.length(pixels * mpp) if mpp else f"{pixels:.0f} px"


def paint_tag(painter: QPainter, corner: QPointF, text: str, background: str = "#202020") -> None:
    metrics = painter.fontMetrics()
    box = QRectF(corner.x(), corner.y(), metrics.horizontalAdvance(text) + 10, metrics.height() + 4)
    painter.fillRect(box, QColor(background))
    painter.setPen(QColor("white"))
    painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)


@lru_cache(maxsize=64)
def _outline(wkt: str) -> QPainterPath:
    path = QPainterPath()
    for ring in shapely.get_rings(shapely.get_parts(shapely.from_wkt(wkt))):
        path.addPolygon(QPolygonF([QPointF(*xy) for xy in shapely.get_coordinates(ring).tolist()]))
    return path


def _pen(colour: str, width: int) -> QPen:
    pen = QPen(QColor(colour), width)
    pen.setCosmetic(True)
    return pen
