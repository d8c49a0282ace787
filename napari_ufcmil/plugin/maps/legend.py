"""The legend on the slide: one line, which is also the button for the maps' card."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from qtpy.QtCore import QLineF, QRectF, QSize, Qt
from qtpy.QtGui import QBrush, QColor, QLinearGradient, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QAbstractButton, QWidget

from ...base.units import format_magnification
from ...reports.combined_map import CombinedMap
from ...reports.patch_maps import (
    ColourScale,
    PatchMap,
    colour_on_tissue,
    outlines_uncertain_patches,
)
from ...reports.wording.maps import Band, band_label, inherited_name, map_label
from ...reports.wording.vocabulary import capitalised
from ..canvas.controller import CanvasController
from ..canvas.map_choice import is_high_power
from ..canvas.slide_maps import AnyMap, SlideMaps
from ..common.style import GLASS, GROUND, HOVERED, INK, MUTED_INK, icon
from ..common.widgets import GAP, tooltip
from .bands import band_pens
from .marks import (
    OBSCURED_BRUSH,
    UNASSESSED_BRUSH,
    hatches_glass,
    inherited_brush,
    unfamiliar_brush,
)

_LINE_PX, _SWATCH = 28, QSize(18, 12)
# The legend leaves room for the scale bar.
_WIDTH_SHARE = 0.8
_ALWAYS = (Band.FLAGGED, Band.LESION, Band.UNSURE, Band.CANNOT_EXCLUDE)


class LegendEntry(NamedTuple):
    """A few words, after a swatch that `paint` fills if there is one."""

    text: str
    paint: Callable[[QPainter, QRectF], None] | None = None
    width: int = _SWATCH.width()


class Legend(QAbstractButton):
    """Says which map is on screen and what its colours mean, as they look at this zoom."""

    def __init__(self, area: QWidget, canvas: CanvasController) -> None:
        super().__init__(area)
        self._canvas, self._high_power = canvas, False
        self.entries: list[LegendEntry] = []
        self._places: list[QRectF] = []
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setStyleSheet("QAbstractButton { font-size: 12px; background: transparent; }")
        self.setToolTip(tooltip("Choose a map. U shows uncertainty, P probability, and H none."))
        self._icon = icon("layers_outline", MUTED_INK)
        canvas.map_changed.connect(self.refresh)
        canvas.moved.connect(self._follow_zoom)

    def refresh(self) -> None:
        viewed, maps = self._canvas.viewed, self._canvas.maps
        self.setVisible(maps is not None)
        if viewed and maps:
            shown = viewed.shown_map
            hidden = [LegendEntry("Maps hidden. H shows them")]
            self.entries = (
                [*_entries(shown, maps, self._high_power, viewed.choice.side_by_side)]
                if shown
                else hidden
            )
            self.setText(", ".join(each.text for each in self.entries))
            self._arrange()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(HOVERED if self.underMouse() or self.hasFocus() else GROUND))
            painter.drawRoundedRect(QRectF(self.rect()), GAP, GAP)
            self._icon.paint(painter, GAP, (_LINE_PX - 16) // 2, 16, 16)
            for entry, place in zip(self.entries, self._places, strict=True):
                if entry.paint:
                    top = place.center().y() - _SWATCH.height() / 2
                    swatch = QRectF(place.left(), top, entry.width, _SWATCH.height())
                    painter.fillRect(swatch, QColor(GLASS))
                    entry.paint(painter, swatch)
                painter.setPen(QColor(INK if entry.paint else MUTED_INK))
                ends = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
                painter.drawText(place, ends, entry.text)

    def _follow_zoom(self) -> None:
        viewport = self._canvas.viewport
        if viewport and is_high_power(viewport.screen_mpp) != self._high_power:
            self._high_power = not self._high_power
            self.refresh()

    def _arrange(self) -> None:
        self.ensurePolished()
        start, room = 2 * GAP + 16, _WIDTH_SHARE * self.parentWidget().width()
        left, top, self._places = start, 0, []
        for entry in self.entries:
            width = self.fontMetrics().horizontalAdvance(entry.text) + 1
            width += entry.width + 5 if entry.paint else 0
            if left + width > room and left > start:
                left, top = start, top + _LINE_PX - GAP
            self._places.append(QRectF(left, top, width, _LINE_PX))
            left += width + 12
        self.resize(round(max(each.right() for each in self._places)) + 10, top + _LINE_PX)
        self.move(GAP, self.parentWidget().height() - self.height() - GAP)
        self.update()


def _entries(
    shown: AnyMap, maps: SlideMaps, high_power: bool, panes: bool
) -> Iterator[LegendEntry]:
    power = "" if panes else f" at {format_magnification(shown.level.mpp)}"
    if isinstance(shown, CombinedMap):
        present = (each for each in shown.inks if each in _ALWAYS or shown.outlines[each])
        for band in sorted(
            present, key=lambda e: _ALWAYS.index(e) if e in _ALWAYS else len(_ALWAYS)
        ):
            rgb, opacity = shown.inks[band]
            wash = QBrush(QColor(*rgb, 0 if high_power else round(255 * opacity)))
            label = band_label(band, maps.result) + power * (band == Band.UNSURE)
            yield LegendEntry(
                label, partial(_fill, wash, band_pens(shown, band, True) if high_power else [])
            )
        if Band.FLAGGED in shown.inks and Band.CANNOT_EXCLUDE not in shown.inks:
            yield LegendEntry("Nothing is ruled out")
        if hatches_glass(maps.result):
            yield LegendEntry("Taken for glass", partial(_fill, UNASSESSED_BRUSH, []))
        if maps.corrects:
            yield LegendEntry("With your marks")
    else:
        yield LegendEntry(map_label(shown.kind) + power)
        yield from _patch_entries(shown, maps)


def _patch_entries(shown: PatchMap, maps: SlideMaps) -> Iterator[LegendEntry]:
    result = maps.source_of(shown)
    if isinstance(scale := shown.legend, ColourScale):
        yield LegendEntry(scale.low)
        yield LegendEntry(scale.high, partial(_colour_bar, scale), 64)
    else:
        for name, ink in scale:
            yield LegendEntry(
                capitalised(name), partial(_fill, QBrush(QColor(colour_on_tissue(ink))), [])
            )
    if outlines_uncertain_patches(result, shown):
        yield LegendEntry("Doubt passed on", partial(_fill, QBrush(), [QPen(QColor("black"))]))
    patterns = (
        ("Not assessed", UNASSESSED_BRUSH, True),
        ("Obscured", OBSCURED_BRUSH, result.obscured_share),
        ("Unfamiliar", unfamiliar_brush(), result.unfamiliar_patches),
        (capitalised(inherited_name(result)), inherited_brush(), result.encoded),
    )
    yield from (
        LegendEntry(name, partial(_fill, brush, [])) for name, brush, there in patterns if there
    )


def _fill(brush: QBrush, pens: list[QPen], painter: QPainter, swatch: QRectF) -> None:
    painter.fillRect(swatch, brush)
    middle = swatch.center().y()
    for pen in pens:
        painter.setPen(pen)
        painter.drawLine(QLineF(swatch.left(), middle, swatch.right(), middle))


def _colour_bar(scale: ColourScale, painter: QPainter, swatch: QRectF) -> None:
    gradient = QLinearGradient(swatch.topLeft(), swatch.topRight())
    for index, colour in enumerate(scale.colours):
        gradient.setColorAt(index / (len(scale.colours) - 1), QColor(colour_on_tissue(colour)))
    painter.fillRect(swatch, gradient)
