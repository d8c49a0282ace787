"""The widgets that float over the canvas to move the camera: magnifications and the overview."""

from functools import partial

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

from ...base import units
from ..common.widgets import ACCENT_COLOUR, BOLD, as_image, button, plain_label, tool_row
from .controller import CanvasController

_POWERS = (2, 5, 10, 20, 40)
_OVERVIEW_PX = 132


class ZoomButtons(QWidget):
    """The current magnification, and buttons for the usual ones."""

    def __init__(self, canvas: CanvasController) -> None:
        super().__init__()
        self._canvas = canvas
        self.power = plain_label(style=BOLD)
        self.power.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.power.setToolTip("Magnification: 10x is 1 µm per screen pixel")
        self.powers = {n: button(f"{n}x", partial(self._zoom_to, n)) for n in _POWERS}
        fit = button("Fit", partial(self._zoom_to, None))
        tool_row(self, self.power, fit, *self.powers.values(), margin=0)
        canvas.moved.connect(self._refresh)
        canvas.result_changed.connect(self._refresh)

    def _refresh(self) -> None:
        if viewport := self._canvas.viewport:
            mpp = viewport.viewed.slide.scale.mpp
            self.power.setFixedWidth(self.power.fontMetrics().horizontalAdvance("no scale") + 14)
            self.power.setText(
                units.format_magnification(mpp / viewport.zoom) if mpp else "no scale"
            )
            for each in self.powers.values():
                each.setEnabled(mpp is not None)

    def _zoom_to(self, power: int | None) -> None:
        self._canvas.flight.stop()
        if viewport := self._canvas.viewport:
            if power:
                viewport.move_to(zoom=viewport.viewed.slide.mpp * power / units.POWER_AT_1_MPP)
            else:
                viewport.fit()


class OverviewMap(QWidget):
    """A thumbnail of the slide with a frame around the field in view. A click moves there."""

    def __init__(self, parent: QWidget, canvas: CanvasController) -> None:
        super().__init__(parent)
        self._canvas = canvas
        self._thumbnail: np.ndarray | None = None
        self._scale = 1.0
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        canvas.moved.connect(self.update, check_nargs=False)

    def show_thumbnail(self, thumbnail: np.ndarray | None) -> None:
        """Take the shape of the open slide, and show its `[height, width, 3]` thumbnail."""
        self._thumbnail = thumbnail
        if viewed := self._canvas.viewed:
            self._scale = _OVERVIEW_PX / max(viewed.slide.size)
            self.resize(*(max(1, round(side * self._scale)) for side in viewed.slide.size))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        viewport = self._canvas.viewport
        if viewport is None or not viewport.is_2d:
            return
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.fillRect(self.rect(), QColor("grey"))
            if self._thumbnail is not None:
                painter.drawImage(QRectF(self.rect()), as_image(self._thumbnail))
            frame = QRectF(self.rect()).adjusted(0, 0, -1, -1)
            painter.setPen(QColor("#404040"))
            painter.drawRect(frame)
            left, top, right, bottom = (side * self._scale for side in viewport.visible_box())
            field = QRectF(QPointF(left, top), QPointF(right, bottom)).adjusted(-1, -1, 1, 1)
            painter.setPen(QPen(QColor(ACCENT_COLOUR), 2))
            painter.drawRect(field.intersected(frame.adjusted(1, 1, 0, 0)))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._canvas.flight.stop()
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if viewport := self._canvas.viewport:
            viewport.move_to((event.pos().x() / self._scale, event.pos().y() / self._scale))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        event.accept()  # napari saw no press, and must see no release
