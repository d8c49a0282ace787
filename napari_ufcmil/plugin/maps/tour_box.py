"""The bottom dock: a gallery of the tour's regions, and the decision on the current one."""

from functools import partial

from qtpy.QtCore import QModelIndex, QPointF, QRectF, QSize, Qt, QTimer
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QListWidget, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from ...base import units
from ...base.errors import count_with_noun
from ...reports.wording.maps import region_label
from ...reports.wording.verdicts import describe_places
from ...results.regions import Ranking, Region, RegionKind
from ...reviews.review import Review
from ..canvas.controller import CanvasController
from ..canvas.painting import paint_tag
from ..common.widgets import (
    SELECTED_COLOUR,
    SMALL_PRINT,
    DropDown,
    Paragraph,
    as_image,
    button,
    checked_style,
    column,
    row,
    toggle_button,
    tooltip,
)
from ..review.marks import DECISION_COLOURS
from ..worklist.controller import WorklistController
from .tour import TourController

_PICTURE_PX = 72


class TourBox(QWidget):
    """A row of controls above the regions' pictures. Scrolling to its end lists more."""

    def __init__(
        self, tour: TourController, worklist: WorklistController, canvas: CanvasController
    ) -> None:
        super().__init__()
        self._tour, self._worklist, self._canvas = tour, worklist, canvas
        self.ranking = DropDown(tuple(f"By {ranking}" for ranking in Ranking))
        self.ranking.setMinimumWidth(130)
        self.next = button("Next region", partial(tour.step, 1), "Fly to the next region (N)")
        self.details = Paragraph(SMALL_PRINT)
        self.confirm = toggle_button(
            "Confirm", lambda _: tour.decide(True), "It is lesion (Shift+Y)"
        )
        self.reject = toggle_button(
            "Reject", lambda _: tour.decide(False), "It is not lesion (Shift+X)"
        )
        self.redraw = button("Redraw", tour.redraw, "Outline the lesion in it yourself")
        self.confirm.setStyleSheet(checked_style(DECISION_COLOURS["confirmed"]))
        self.gallery = QListWidget(flow=QListWidget.Flow.LeftToRight, uniformItemSizes=True)
        self.gallery.setItemDelegate(_RegionPainter(self.gallery, tour, worklist))
        self.gallery.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.gallery.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.gallery.setHorizontalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.gallery.setStyleSheet("QListView { background: transparent; }")
        self.gallery.setFixedHeight(_PICTURE_PX + 36)
        decisions = (self.confirm, self.reject, self.redraw)
        controls = row(self.ranking, self.next, self.details, *decisions, stretch=self.details)
        controls.setFixedHeight(32)
        column(self, controls, self.gallery).setContentsMargins(4, 0, 4, 0)
        self.setFixedHeight(self.sizeHint().height())
        self._followed: Region | None = None
        self._more = QTimer(self, singleShot=True, interval=0, timeout=tour.list_more)
        self.ranking.activated.connect(lambda index: tour.rank_by(list(Ranking)[index]))
        self.gallery.pressed.connect(lambda index: tour.visit(index.row()))
        self.gallery.horizontalScrollBar().valueChanged.connect(self._on_scrolled)
        tour.changed.connect(self._refresh)
        tour.picture_added.connect(self._repaint_gallery)
        worklist.slide_changed.connect(self._refresh)
        self._refresh()

    def _repaint_gallery(self) -> None:
        self.gallery.viewport().update()

    def _on_scrolled(self, place: int) -> None:
        if 0 < place == self.gallery.horizontalScrollBar().maximum():
            self._more.start()

    def _refresh(self) -> None:
        regions, current, review = self._tour.regions, self._tour.current, self._worklist.review
        # Items are reused, so that the gallery keeps its scroll position.
        while self.gallery.count() > len(regions):
            self.gallery.takeItem(self.gallery.count() - 1)
        self.gallery.addItems([""] * (len(regions) - self.gallery.count()))
        for index in range(len(regions)):
            text = self._describe(index, review)
            self.gallery.item(index).setText(text)
            self.gallery.item(index).setToolTip(tooltip(text))
        if current in regions and current is not self._followed:
            self.gallery.scrollToItem(self.gallery.item(regions.index(current)))
        self._followed = current
        self._repaint_gallery()
        self.next.setEnabled(bool(regions))
        self.redraw.setEnabled(current is not None)
        for each, decision in ((self.confirm, "confirmed"), (self.reject, "rejected")):
            each.setEnabled(current is not None)
            each.setChecked(current is not None and review.decision(current) == decision)
        self.details.show_text(
            self._describe(regions.index(current), review) if current else self._summary()
        )

    def _summary(self) -> str:
        result, count = self._canvas.result, len(self._tour.regions)
        if not count:
            return "No region to visit." if result and result.complete else "No regions yet."
        if result and result.evidence and self._tour.ranking == Ranking.SUSPICION:
            places = result.evidence.places
            rest = " The highest of the low scores follow." * (count > places)
            return f"{describe_places(places)}.{rest}"
        if self._tour.has_more:
            return f"The top {count} regions. More follow at the end."
        return f"{count_with_noun(count, 'region')}, as whole patches. Measure with the ruler."

    def _describe(self, index: int, review: Review) -> str:
        viewed, region = self._canvas.viewed, self._tour.regions[index]
        mpp = viewed.slide.scale.mpp if viewed else None
        measure = "doubt" if self._tour.ranking == Ranking.DOUBT else "score"
        evidence = self._canvas.result.evidence if self._canvas.result else None
        parts = [f"{index + 1}: {region_label(region.kind)}"]
        if evidence and region.kind == RegionKind.PLACE:
            parts = [f"Place {index + 1} of {evidence.places}"]
            parts += [RegionKind.UNFAMILIAR] if region.unfamiliar else []
        parts += [
            "" if region.score is None else f"top {measure} {units.format_score(region.score)}",
            f"{units.format_area(region.area_mm2(mpp))}, "
            f"{units.format_length(region.extent_um(mpp))} across"
            if mpp
            else "",
            review.decision(region),
        ]
        return " · ".join(filter(None, parts))


class _RegionPainter(QStyledItemDelegate):
    def __init__(
        self, gallery: QListWidget, tour: TourController, worklist: WorklistController
    ) -> None:
        super().__init__(gallery)
        self._tour, self._worklist = tour, worklist

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(_PICTURE_PX + 8, _PICTURE_PX + 20)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        region, review = self._tour.regions[index.row()], self._worklist.review
        place = QRectF(option.rect.x() + 4, option.rect.y() + 3, _PICTURE_PX, _PICTURE_PX)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.fillRect(place, QColor("grey"))
        if (picture := self._tour.pictures.get(region.key)) is not None:
            painter.drawImage(place, as_image(picture))
        font = painter.font()
        font.setPixelSize(11)
        painter.setFont(font)
        decision = review.decision(region)
        paint_tag(painter, place.topLeft(), f"{index.row() + 1}{' ✓' * bool(decision)}")
        caption = QRectF(place.bottomLeft(), place.bottomRight() + QPointF(0, 15))
        if decision:
            painter.fillRect(caption, QColor(DECISION_COLOURS[decision]))
        painter.setPen(QColor("white") if decision else option.palette.text().color())
        painter.drawText(
            caption, Qt.AlignmentFlag.AlignCenter, decision or region_label(region.kind)
        )
        if region is self._tour.current:
            painter.setPen(QPen(QColor(SELECTED_COLOUR), 3))
            painter.drawRect(place.united(caption).adjusted(-1, -1, 1, 0))
        painter.restore()
