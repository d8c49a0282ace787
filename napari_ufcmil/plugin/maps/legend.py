"""The legend of the maps on screen."""

from qtpy.QtCore import Qt
from qtpy.QtGui import QBrush, QPainter, QPaintEvent
from qtpy.QtWidgets import QFrame, QGridLayout, QWidget

from ...reports.patch_maps import TYPICAL_TISSUE, ColourScale, PatchMap, colour_on_tissue
from ...reports.wording.maps import inherited_name
from ...results.result import Result
from ..common.widgets import SMALL_PRINT, Paragraph, column, plain_label, row
from .marks import OBSCURED_BRUSH, unfamiliar_brush

_STRIPES = (
    "qlineargradient(spread:repeat, x1:0, y1:0, x2:0.12, y2:0.2, "
    "stop:0 #888, stop:0.25 #888, stop:0.26 white, stop:1 white)"
)
_DOTS = (
    "background: qradialgradient(cx:0.5, cy:0.5, fx:0.5, fy:0.5, radius:0.16, "
    "stop:0 #323232, stop:0.9 #323232, stop:1 white);"
)
_OUTLINED = (
    "background: qlineargradient(x1:0, y1:0, x2:0, y2:1, stop:0 white, stop:0.4 white, "
    "stop:0.41 black, stop:0.59 black, stop:0.6 white, stop:1 white);"
)


class Legend(QWidget):
    """Colour bars and swatches. It is rebuilt only when its entries change."""

    def __init__(self) -> None:
        super().__init__()
        self._key = QWidget()
        self._shown: tuple[object, ...] = ()
        column(self, self._key)
        self.setStyleSheet(f"QLabel {{ {SMALL_PRINT} }}")

    def show_maps(self, maps: list[PatchMap], result: Result, outlined: bool) -> None:
        """Show the legend of a result's maps. `outlined` ones show the doubt that was passed on."""
        legends = tuple(dict.fromkeys(patch_map.legend for patch_map in maps))
        dotted = inherited_name(result) if result.encoded else ""
        obscured, unfamiliar = bool(result.obscured_share), bool(result.unfamiliar_patches)
        if (shown := (*legends, outlined, dotted, obscured, unfamiliar)) == self._shown:
            return
        self._shown = shown
        old, self._key = self._key, QWidget()
        self.layout().replaceWidget(old, self._key)
        old.hide()
        old.deleteLater()
        grid = QGridLayout(self._key)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(0)
        entries: list[tuple[str, str | QBrush]] = []
        for legend in legends:
            if isinstance(legend, ColourScale):
                grid.addWidget(_colour_bar(legend), 0, 0, 1, 2)
            else:
                entries += [(name, f"background: {colour_on_tissue(ink)};") for name, ink in legend]
        if outlined:
            entries.append(("outline: doubt passed on", _OUTLINED))
        entries.append(("not assessed", f"background: {_STRIPES};"))
        if obscured:
            entries.append(("obscured", OBSCURED_BRUSH))
        if unfamiliar:
            entries.append(("unfamiliar", unfamiliar_brush()))
        if dotted:
            entries.append((dotted, _DOTS))
        for place, (name, style) in enumerate(entries):
            swatch = _swatch(style) if isinstance(style, str) else _PatternSwatch(style)
            label = Paragraph(text=name)
            grid.addWidget(row(swatch, label, stretch=label), 1 + place // 2, place % 2)
            grid.setColumnStretch(place % 2, 1)


class _PatternSwatch(QWidget):
    """The swatch of a pattern that no style sheet can draw."""

    def __init__(self, brush: QBrush) -> None:
        super().__init__()
        self._brush = brush
        self.setFixedSize(20, 12)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            for brush in (Qt.GlobalColor.white, self._brush):
                painter.fillRect(self.rect(), brush)


def _colour_bar(scale: ColourScale) -> QWidget:
    """A colour bar: above as it looks on glass, and below as on tissue."""
    bar = QWidget()
    stripes = []
    for ground in ((1.0, 1.0, 1.0), TYPICAL_TISSUE):
        stops = ", ".join(
            f"stop:{index / (len(scale.colours) - 1):.3f} {colour_on_tissue(colour, ground)}"
            for index, colour in enumerate(scale.colours)
        )
        stripes.append(_swatch(f"background: qlineargradient(x1:0, y1:0, x2:1, y2:0, {stops});", 7))
    column(bar, *stripes).setSpacing(0)
    return row(plain_label(scale.low), bar, plain_label(scale.high), stretch=bar)


def _swatch(style: str, height: int = 12) -> QFrame:
    swatch = QFrame()
    swatch.setMinimumWidth(20)
    swatch.setFixedHeight(height)
    swatch.setStyleSheet(style)
    return swatch
