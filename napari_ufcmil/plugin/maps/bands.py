"""The outlines of the combined map's bands. From 10x on, they are all that is left of it."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from qtpy.QtGui import QColor, QPainter, QPen, QTransform
from shapely.geometry.base import BaseGeometry

from ...reports.combined_map import INKS, CombinedMap
from ...reports.wording.maps import Band
from ..canvas.painting import Curves, thin_pen, zoom_of

_DARK, _LIGHT = QColor(30, 30, 30, 210), QColor(255, 255, 255, 190)
# At low power, lines around patches smaller than this on screen would hide their colour.
_OUTLINED_PATCH_PX = 16
_QUIET = (Band.UNFAMILIAR, Band.NOT_ASSESSED)
_CURVES: WeakKeyDictionary[CombinedMap, dict[Band | None, Curves]] = WeakKeyDictionary()


def band_pens(shown: CombinedMap, band: Band, high_power: bool) -> list[QPen]:
    """The pens of a band's outline, the lowest first. Their dashes differ as their colours do."""
    ink = QColor(*shown.inks[band].rgb)
    if band in (Band.LESION, Band.FLAGGED):
        width = 3 if band == Band.FLAGGED else 2
        return (
            [thin_pen(_DARK, width + 1.5), thin_pen(ink, width)]
            if high_power
            else [thin_pen(_DARK, 1)]
        )
    if band == Band.NOT_ASSESSED:
        return [thin_pen(_LIGHT, 3)] * high_power + [thin_pen(ink, 1)]
    if band == Band.UNSURE:
        return [thin_pen(_LIGHT, 3, (7, 5)), thin_pen(ink, 1.6, (7, 5))] * high_power
    dots = (6, 3, 1, 3) if band == Band.UNFAMILIAR else (2, 3)
    return [thin_pen(ink, 1, dots)] * (high_power or band == Band.UNFAMILIAR)


def paint_bands(
    painter: QPainter,
    to_screen: QTransform,
    shown: CombinedMap,
    high_power: bool,
    deposits: Sequence[BaseGeometry],
) -> None:
    """Paint the outlines. That of lesion gives way to the finer one of any of the `deposits`."""
    patch_base_px = shown.grid.cell_base_px * shown.grid.per_patch
    is_large = patch_base_px * zoom_of(to_screen) >= _OUTLINED_PATCH_PX
    pens: dict[Band | None, list[QPen]] = {
        band: band_pens(shown, band, high_power)
        for band in shown.inks
        if high_power or is_large or band in _QUIET
    }
    if high_power and Band.LESION in shown.inks:
        # Within a large deposit, a line alone would not tell which side of it is lesion.
        pens[None] = [thin_pen(QColor(*INKS[Band.LESION].rgb), 2.5, (2.5, 7))]
    for band in filter(pens.get, pens):
        curves, replaced = _curves(shown, band), deposits if band in (Band.LESION, None) else ()
        without = {n for each in replaced for n in curves.lines_along(each, patch_base_px)}
        curves.paint(painter, to_screen, *pens[band], without=without)


def _curves(shown: CombinedMap, band: Band | None) -> Curves:
    """A band's outlines or, for None, lines just inside those of lesion."""
    own = _CURVES.setdefault(shown, {})
    if band not in own:
        own[band] = Curves(shown.outlines[band] if band else shown.inside_lesion, rounded=True)
    return own[band]
