"""The overview in the corner: the whole slide, the places, the trail, and the field in view."""

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPolygonF, QTransform
from qtpy.QtWidgets import QWidget

from ...reviews.trail import POWERS, Field
from ..canvas.controller import CanvasController
from ..canvas.painting import slide_to_screen, thin_pen
from ..canvas.viewport import Viewport
from ..common.cards import Floating
from ..common.style import GLASS, GROUND, MUTED_INK
from ..common.widgets import as_image, tooltip
from ..worklist.controller import WorklistController
from .marks import in_view, paint_badge, paint_dots, place_badges
from .tour import TourController
from .trail import TrailController

_WIDTH_PX, _LEAST_PX, _MOST_PX, _BORDER_PX, _KEY_PX = 176, 60, 152, 4, 18
# One for each of `POWERS`. They also differ in darkness, for colour-blind readers.
_SHADES = ((60, 200, 90, 60), (0, 160, 60, 125), (0, 105, 35, 190))
_HINT = "Click or drag to go there. Green shows what you have looked at, and darker a higher power."


class OverviewMap(Floating):
    """A thumbnail that turns with the slide. A click or a drag moves the view there."""

    def __init__(
        self,
        area: QWidget,
        worklist: WorklistController,
        canvas: CanvasController,
        tour: TourController,
        trail: TrailController,
    ) -> None:
        super().__init__(area)
        self._worklist, self._canvas, self._tour, self._trail = worklist, canvas, tour, trail
        # All but the frame of the view is painted once, since the frame moves with every pan.
        self._picture: QImage | None = None
        self._to_overview, self._turn = QTransform(), QTransform()
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip(tooltip(_HINT))
        self.resize(_WIDTH_PX, _MOST_PX)
        canvas.moved.connect(self._follow_camera)
        for signal in (worklist.slide_changed, trail.changed):
            signal.connect(self._redraw)

    def to_overview(self, x: float, y: float) -> QPointF:
        """Where a point of the slide, in base pixels, lies on this widget."""
        return self._to_overview.map(QPointF(x, y))

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        viewport = self._canvas.viewport
        if viewport is None or not viewport.is_2d:
            return
        if self._picture is None:
            self._picture = self._paint_picture(viewport)
        with QPainter(self) as painter:
            painter.drawImage(0, 0, self._picture)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setClipRect(self._slide_area)
            frame = self._polygon(viewport.field())
            for pen in (thin_pen("white", 3.5), thin_pen(GROUND, 1.5)) * (not viewport.is_fitted):
                painter.setPen(pen)
                painter.drawPolygon(frame)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._canvas.flight.stop()
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if viewport := self._canvas.viewport:
            point = self._to_overview.inverted()[0].map(QPointF(event.pos()))
            x, y = np.clip((point.x(), point.y()), 0, viewport.viewed.slide.size).tolist()
            viewport.move_to((x, y))

    @property
    def _slide_area(self) -> QRectF:
        return QRectF(self.rect()).adjusted(_BORDER_PX, _BORDER_PX, -_BORDER_PX, -_KEY_PX)

    def _follow_camera(self) -> None:
        if (viewport := self._canvas.viewport) and _turn_of(viewport) != self._turn:
            self._redraw()
        self.update()

    def _redraw(self) -> None:
        self._picture = None
        if viewport := self._canvas.viewport:
            self._turn = _turn_of(viewport)
            box = self._turn.mapRect(QRectF(0, 0, *viewport.viewed.slide.size))
            scale = min((_WIDTH_PX - 2 * _BORDER_PX) / box.width(), _MOST_PX / box.height())
            self.resize(
                _WIDTH_PX, max(round(scale * box.height()), _LEAST_PX) + _BORDER_PX + _KEY_PX
            )
            shift = self._slide_area.center() - scale * box.center()
            self._to_overview = self._turn * QTransform(scale, 0, 0, scale, shift.x(), shift.y())
        self.update()

    def _paint_picture(self, viewport: Viewport) -> QImage:
        picture, slide = self._blank(), self._worklist.current
        with QPainter(picture) as painter:
            hints = QPainter.RenderHint
            painter.setRenderHints(hints.SmoothPixmapTransform | hints.Antialiasing)
            self._paint_key(painter)
            painter.setClipRect(self._slide_area)
            painter.fillRect(self._slide_area, QColor(GLASS))
            if slide and slide.thumbnail is not None:
                painter.setTransform(self._to_overview)
                painter.drawImage(
                    QRectF(0, 0, *viewport.viewed.slide.size), as_image(slide.thumbnail)
                )
                painter.resetTransform()
            if mpp := viewport.viewed.slide.scale.mpp:
                painter.drawImage(0, 0, self._shading(mpp))
            stops, current = self._tour.stops, self._tour.current
            paint_dots(painter, self._to_overview, stops)
            stops = [each for each in stops if each.is_open or each == current]
            where = self._to_overview, self._slide_area
            for box, place in place_badges(in_view(stops, current, *where), *where, 12, False):
                paint_badge(painter, box, place, str(place.number), place == current)
        return picture

    def _shading(self, mpp: float) -> QImage:
        shading, fields = self._blank(), self._trail.fields
        with QPainter(shading) as painter:
            # A higher power replaces a lower one, so that going over a field twice darkens nothing.
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_Source)
            painter.setPen(Qt.PenStyle.NoPen)
            for field in sorted(fields, key=lambda each: -each.downsample):
                if power := field.power(mpp):
                    painter.setBrush(QColor(*_SHADES[POWERS.index(power)]))
                    painter.drawPolygon(self._polygon(field))
        return shading

    def _paint_key(self, painter: QPainter) -> None:
        font, top = self.font(), self.height() - _KEY_PX
        font.setPixelSize(10)
        painter.setFont(font)
        painter.setPen(QColor(MUTED_INK))
        middle = Qt.AlignmentFlag.AlignVCenter
        painter.drawText(QRectF(8, top, 50, _KEY_PX - 1), middle, "Viewed")
        for n, (power, shade) in enumerate(zip(POWERS, _SHADES, strict=True)):
            for colour in (QColor(GLASS), QColor(*shade)):
                painter.fillRect(QRectF(58 + 36 * n, top + 4, 9, 9), colour)
            painter.drawText(QRectF(70 + 36 * n, top, 30, _KEY_PX - 1), middle, f"{power}x")

    def _blank(self) -> QImage:
        ratio = self.devicePixelRatioF()
        image = QImage(self.size() * ratio, QImage.Format.Format_ARGB32_Premultiplied)
        image.setDevicePixelRatio(ratio)
        image.fill(0)
        return image

    def _polygon(self, field: Field) -> QPolygonF:
        return QPolygonF([self.to_overview(*each) for each in field.corners.tolist()])


def _turn_of(viewport: Viewport) -> QTransform:
    """How the slide is rotated or flipped on screen, without its zoom."""
    whole = slide_to_screen(viewport)
    parts = (whole.m11(), whole.m12(), whole.m21(), whole.m22())
    return QTransform(*(round(each / viewport.zoom, 4) for each in parts), 0, 0)
