"""What floats over the canvas: magnification, ruler, drawing tools, overview map and read-out."""

from dataclasses import replace
from functools import partial

import numpy as np
from qtpy.QtCore import QEvent, QObject, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QFrame, QLabel, QWidget

from ...base import units
from ..drawing import Drawing
from ..session import Session
from ..tour import Tour
from ..widgets import SMALL_PRINT, as_image, button, plain_label, row
from .draw_bar import DrawBar, hint_for
from .overlay import Overlay
from .panes import title_of

_POWERS = (2, 5, 10, 20, 40)
_MARGIN = 6
_OVERVIEW_PX = 132
_FLOATING = "background: rgba(32, 32, 32, 225); color: white; border-radius: 3px;"


class CanvasTools(QObject):
    def __init__(self, canvas: QWidget, session: Session, tour: Tour, drawing: Drawing) -> None:
        super().__init__(canvas)
        self._canvas, self._session, self._drawing = canvas, session, drawing
        self.overlay = Overlay(canvas, session, tour, drawing)
        self.draw = DrawBar(canvas, drawing)
        self.bar = Magnifier(canvas, session, tour, drawing, self.overlay)
        self.overview = OverviewMap(canvas, session, tour)
        self.readout = plain_label()
        self.readout.setParent(canvas)
        self.readout.setStyleSheet(f"{_FLOATING} padding: 3px; {SMALL_PRINT}")
        self.readout.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.overlay.hovered.connect(self._read_out)
        session.map_changed.connect(self._arrange)
        session.changed.connect(self._arrange)
        drawing.changed.connect(self._arrange)
        canvas.installEventFilter(self)
        self._arrange()

    def remove(self) -> None:
        for part in (self.overlay, self.bar, self.draw, self.overview, self.readout):
            part.hide()
            part.deleteLater()
        self.deleteLater()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._arrange()
        return False

    def _arrange(self) -> None:
        view, choice, area = self._session.view, self._session.choice, self._canvas.rect()
        self.overlay.setGeometry(area)
        self.overlay.setVisible(view is not None)
        self.bar.setVisible(view is not None)
        self.bar.refresh()
        self.bar.move(_MARGIN, _MARGIN)
        self.draw.setVisible(view is not None and view.pane_grid == (1, 1))
        self.draw.refresh()
        self.draw.move(_MARGIN, _MARGIN + self.bar.sizeHint().height() + 2)
        self.overview.setVisible(
            view is not None and not choice.hidden and view.pane_grid == (1, 1)
        )
        self.overview.fit()
        self.overview.move(area.width() - self.overview.width() - _MARGIN, _MARGIN)
        self._read_out("")

    def _read_out(self, text: str) -> None:
        """A patch's numbers, or else what is on screen."""
        viewed = self._session.viewed
        if self.overlay.measuring:
            text = "Drag across the slide to measure"
        elif self._drawing.tool:
            text = hint_for(self._drawing)
        elif viewed and viewed.result and viewed.choice.hidden:
            text = "Maps hidden: H shows them"
        elif viewed and viewed.shown and not (text or viewed.choice.side_by_side):
            text = title_of(viewed.choice.kind_in(viewed.maps), viewed.shown.level)
        self.readout.setText(text)
        self.readout.adjustSize()
        self.readout.move(_MARGIN, self._canvas.height() - self.readout.height() - _MARGIN)
        self.readout.setVisible(bool(text))


class Magnifier(QFrame):
    def __init__(
        self, canvas: QWidget, session: Session, tour: Tour, drawing: Drawing, overlay: Overlay
    ) -> None:
        super().__init__(canvas)
        self._session, self._tour, self._drawing = session, tour, drawing
        self.power = QLabel()
        self.power.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.power.setStyleSheet("font-weight: bold;")
        self.power.setToolTip("Magnification: 10x is 1 µm per screen pixel")
        self.fit = button("Fit", partial(self._zoom_to, None))
        self.powers = {n: button(f"{n}x", partial(self._zoom_to, n)) for n in _POWERS}
        self.ruler = button("Ruler", overlay.measure, "Measure (Shift+R)", checkable=True)
        self.undo = button("", self._remove_ruler, "Remove the last ruler")
        self.picture = button(
            "To report", self.add_picture, "Add this view to the report (Shift+C)"
        )
        self.drop = button("", self._remove_picture, "Remove this slide's last picture")
        overlay.measuring_changed.connect(self.ruler.setChecked)
        row(
            self,
            self.power,
            self.fit,
            *self.powers.values(),
            self.ruler,
            self.undo,
            self.picture,
            self.drop,
        )
        self.layout().setContentsMargins(3, 3, 3, 3)
        self.layout().setSizeConstraint(self.layout().SizeConstraint.SetFixedSize)
        self.power.setFixedWidth(self.power.fontMetrics().horizontalAdvance("no scale") + 14)
        session.moved.connect(self.refresh)

    def refresh(self) -> None:
        view, entry = self._session.view, self._session.entry
        if view and entry:
            mpp = view.viewed.slide.scale.mpp
            self.power.setText(units.power(mpp / view.zoom) if mpp else "no scale")
            for each in self.powers.values():
                each.setEnabled(mpp is not None)
            for each, made in (
                (self.undo, entry.review.rulers),
                (self.drop, entry.review.pictures),
            ):
                each.setText(f"{len(made)} ✕")
                each.setVisible(bool(made))

    def add_picture(self) -> None:
        """Keep the part of the slide that is in view as a picture for the report."""
        self._tour.land()
        view = self._session.view
        if view is None or not view.flat:
            return
        size = view.viewed.slide.size * 2
        left, top, right, bottom = np.clip(view.field(view.pane_size), 0, size).round().tolist()
        box = (left, top, right, bottom)
        if left < right and top < bottom and box not in self._session.review.pictures:
            self._drawing.do(lambda each: replace(each, pictures=(*each.pictures, box)))

    def _remove_picture(self) -> None:
        self._drawing.do(lambda review: replace(review, pictures=review.pictures[:-1]))

    def _zoom_to(self, power: int | None) -> None:
        self._tour.land()
        if view := self._session.view:
            if power:
                view.go(zoom=view.viewed.slide.mpp * power / units.POWER_AT_1_MPP)
            else:
                view.fit()

    def _remove_ruler(self) -> None:
        self._drawing.do(lambda review: replace(review, rulers=review.rulers[:-1]))


class OverviewMap(QWidget):
    """The whole slide with the field in view. A click or a drag moves there."""

    def __init__(self, canvas: QWidget, session: Session, tour: Tour) -> None:
        super().__init__(canvas)
        self._session, self._tour = session, tour
        self._scale = 1.0
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        session.moved.connect(self.update)
        session.changed.connect(self.update)

    def fit(self) -> None:
        if viewed := self._session.viewed:
            self._scale = _OVERVIEW_PX / max(viewed.slide.size)
            self.resize(*(max(1, round(side * self._scale)) for side in viewed.slide.size))

    def paintEvent(self, event: QPaintEvent) -> None:
        view, entry = self._session.view, self._session.entry
        if view is None or entry is None or not view.flat:
            return
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.fillRect(self.rect(), QColor("grey"))
            if entry.thumbnail is not None:
                painter.drawImage(QRectF(self.rect()), as_image(entry.thumbnail))
            frame = QRectF(self.rect()).adjusted(0, 0, -1, -1)
            painter.setPen(QColor("#404040"))
            painter.drawRect(frame)
            left, top, right, bottom = (side * self._scale for side in view.field(view.pane_size))
            field = QRectF(QPointF(left, top), QPointF(right, bottom)).adjusted(-1, -1, 1, 1)
            painter.setPen(QPen(QColor("#0072b2"), 2))
            painter.drawRect(field.intersected(frame.adjusted(1, 1, 0, 0)))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._tour.land()
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if view := self._session.view:
            view.go((event.pos().x() / self._scale, event.pos().y() / self._scale))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        event.accept()  # napari saw no press, and must see no release
