"""The bottom dock: a gallery of the tour's regions, and the decision on the current one."""

from functools import partial

from qtpy.QtCore import QModelIndex, QPointF, QRectF, QSize, Qt, QTimer
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QListWidget, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from ...base import units
from ...base.errors import number_of
from ...reports.wording.words import in_her_words
from ...results.places import describe_places
from ...results.regions import PLACE, UNFAMILIAR, Ranking, Region
from ...reviews.review import Review
from ..canvas.marks import DECISION_COLOURS, paint_tag
from ..session import Session
from ..tour import Tour
from ..widgets import (
    SELECTED,
    SMALL_PRINT,
    Choice,
    Text,
    as_image,
    button,
    checked_style,
    resize_list,
    row,
    stack,
    tip,
)

_PICTURE_PX = 72


class TourBox(QWidget):
    def __init__(self, session: Session, tour: Tour) -> None:
        super().__init__()
        self._session, self._tour = session, tour
        self.ranking = Choice(tuple(f"By {ranking}" for ranking in Ranking))
        self.ranking.setMinimumWidth(130)
        self.next = button("Next region", partial(tour.step, 1), "Fly to the next region (N)")
        self.details = Text(SMALL_PRINT)
        self.confirm = button(
            "Confirm", lambda _: tour.decide(True), "It is lesion (Shift+Y)", True
        )
        self.reject = button(
            "Reject", lambda _: tour.decide(False), "It is not lesion (Shift+X)", True
        )
        self.redraw = button("Redraw", tour.redraw, "Outline the lesion in it yourself")
        self.confirm.setStyleSheet(checked_style(DECISION_COLOURS["confirmed"]))
        self.gallery = QListWidget(flow=QListWidget.Flow.LeftToRight, uniformItemSizes=True)
        self.gallery.setItemDelegate(_RegionPainter(self.gallery, session, tour))
        self.gallery.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.gallery.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.gallery.setHorizontalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.gallery.setStyleSheet("QListView { background: transparent; }")
        self.gallery.setFixedHeight(_PICTURE_PX + 36)
        controls = row(
            None,
            self.ranking,
            self.next,
            self.details,
            self.confirm,
            self.reject,
            self.redraw,
            stretch=self.details,
        )
        controls.setFixedHeight(32)
        stack(self, controls, self.gallery).setContentsMargins(4, 0, 4, 0)
        self.setFixedHeight(self.sizeHint().height())
        self._followed: Region | None = None
        self._more = QTimer(self, singleShot=True, interval=0, timeout=tour.list_more)
        self.ranking.activated.connect(lambda index: tour.rank_by(list(Ranking)[index]))
        self.gallery.pressed.connect(lambda index: tour.visit(index.row()))
        self.gallery.horizontalScrollBar().valueChanged.connect(self._scrolled)
        tour.changed.connect(self._refresh)
        tour.pictured.connect(self.gallery.viewport().update)
        session.changed.connect(self._refresh)
        self._refresh()

    def _scrolled(self, place: int) -> None:
        if 0 < place == self.gallery.horizontalScrollBar().maximum():
            self._more.start()

    def _refresh(self) -> None:
        regions, current, review = self._tour.regions, self._tour.current, self._session.review
        resize_list(self.gallery, len(regions))
        for index in range(len(regions)):
            text = self._describe(index, review)
            self.gallery.item(index).setText(text)
            self.gallery.item(index).setToolTip(tip(text))
        if current in regions and current is not self._followed:
            self.gallery.scrollToItem(self.gallery.item(regions.index(current)))
        self._followed = current
        self.gallery.viewport().update()
        self.next.setEnabled(bool(regions))
        self.redraw.setEnabled(current is not None)
        for each, decision in ((self.confirm, "confirmed"), (self.reject, "rejected")):
            each.setEnabled(current is not None)
            each.setChecked(current is not None and review.decision(current) == decision)
        self.details.say(
            self._describe(regions.index(current), review) if current else self._introduce()
        )

    def _introduce(self) -> str:
        result, count = self._session.result, len(self._tour.regions)
        if not count:
            return "No region to visit." if result and result.complete else "No regions yet."
        if result and result.evidence and self._tour.ranking == Ranking.SUSPICION:
            places = result.evidence.places
            rest = " The highest of the low scores follow." * (count > places)
            return f"{describe_places(places)}.{rest}"
        if self._tour.has_more:
            return f"The top {count} regions. More follow at the end."
        return f"{number_of(count, 'region')}, as whole patches. Measure with the ruler."

    def _describe(self, index: int, review: Review) -> str:
        viewed, region = self._session.viewed, self._tour.regions[index]
        mpp = viewed.slide.scale.mpp if viewed else None
        measure = "doubt" if self._tour.ranking == Ranking.DOUBT else "score"
        evidence = self._session.result.evidence if self._session.result else None
        parts = [f"{index + 1}: {in_her_words(region.kind)}"]
        if evidence and region.kind == PLACE:
            parts = [f"Place {index + 1} of {evidence.places}", UNFAMILIAR * region.unfamiliar]
        parts += [
            "" if region.score is None else f"top {measure} {units.score(region.score)}",
            f"{units.area(region.area_mm2(mpp))}, {units.length(region.extent_um(mpp))} across"
            if mpp
            else "",
            review.decision(region),
        ]
        return " · ".join(filter(None, parts))


class _RegionPainter(QStyledItemDelegate):
    def __init__(self, gallery: QListWidget, session: Session, tour: Tour) -> None:
        super().__init__(gallery)
        self._session, self._tour = session, tour

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(_PICTURE_PX + 8, _PICTURE_PX + 20)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        region, review = self._tour.regions[index.row()], self._session.review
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
            caption, Qt.AlignmentFlag.AlignCenter, decision or in_her_words(region.kind)
        )
        if region is self._tour.current:
            painter.setPen(QPen(QColor(SELECTED), 3))
            painter.drawRect(place.united(caption).adjusted(-1, -1, 1, 0))
        painter.restore()
