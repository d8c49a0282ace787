"""The controls for which map is shown, at which level and at what opacity."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMenu, QSlider, QWidget

from ...base import units
from ...reports.patch_maps import outlines_uncertain_patches
from ...reports.wording.maps import MapKind, map_label
from ..canvas.controller import CanvasController
from ..common.widgets import (
    SMALL_PRINT,
    DropDown,
    Paragraph,
    button,
    column,
    plain_label,
    row,
    toggle_button,
)
from ..worklist.controller import WorklistController
from .legend import Legend

# The kinds of map that have a button, with its tooltip
_MAIN_KINDS = {
    MapKind.UNCERTAINTY: "Uncertainty: each patch's entropy",
    MapKind.PROBABILITY: "Each patch's probability of lesion",
    MapKind.SETS: "Conformal sets: suspicious, cannot exclude, and ruled out",
    MapKind.TAUGHT: "The probability of lesion, as your outlines teach it",
}
_ABOUT_OUTLINES = "Outlines show the doubt that went on to the next level."


class MapBox(QWidget):
    """A button for each main kind of map and a menu of the others, above the legend."""

    def __init__(self, canvas: CanvasController, worklist: WorklistController) -> None:
        super().__init__()
        self._canvas = canvas
        self.kinds = {
            kind: toggle_button(map_label(kind), partial(self._choose, kind), f"{hint} (U)")
            for kind, hint in _MAIN_KINDS.items()
        }
        for each in self.kinds.values():
            each.setMinimumWidth(40)
        self.more = toggle_button("…", lambda _: self._offer_more(), "The other maps")
        self.more.setFixedWidth(30)
        self.menu = QMenu(self)
        self.level = DropDown()
        self.side_by_side = toggle_button(
            "Side by side", self.set_side_by_side, "All resolutions (G)"
        )
        self.hide_all = toggle_button(
            "Hide", lambda on: canvas.choose_map(hidden=on), "Show the bare tissue (H)"
        )
        self.opacity = QSlider(Qt.Orientation.Horizontal, minimum=10, maximum=100, value=100)
        self.opacity.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.explore = button(
            "Analyse this region at full resolution",
            worklist.explore_visible,
            "All tissue in view, for the maps. The verdict and what is suspicious stay.",
        )
        self.legend, self.description = Legend(), Paragraph(SMALL_PRINT)
        column(
            self,
            row(*self.kinds.values()),
            row(self.level, self.side_by_side, self.hide_all, self.more, stretch=self.level),
            row(plain_label("Opacity"), self.opacity),
            self.explore,
            self.legend,
            self.description,
        )
        self.level.activated.connect(
            lambda index: canvas.choose_map(pinned=index - 1 if index else None)
        )
        self.opacity.valueChanged.connect(lambda value: canvas.choose_map(opacity=value / 100))
        canvas.map_changed.connect(self._refresh)
        self._refresh()

    def next_kind(self) -> None:
        if viewed := self._canvas.viewed:
            present: list[str] = [kind for kind in _MAIN_KINDS if kind in viewed.maps]
            kinds = present or [MapKind.UNCERTAINTY]
            shown = self._canvas.choice.kind_in(viewed.maps)
            self._choose(kinds[(kinds.index(shown) + 1) % len(kinds) if shown in kinds else 0])

    def set_side_by_side(self, on: bool) -> None:
        if self._canvas.result:
            self._canvas.choose_map(side_by_side=on, hidden=False)

    def _choose(self, kind: str, _checked: bool = True) -> None:
        self._canvas.choose_map(kind=kind, hidden=False)

    def _offer_more(self) -> None:
        self._refresh()  # the click alone chooses nothing
        self.menu.clear()
        for kind in self._canvas.viewed.maps if self._canvas.viewed else ():
            if kind not in _MAIN_KINDS:
                self.menu.addAction(map_label(kind), partial(self._choose, kind))
        self.menu.popup(self.more.mapToGlobal(self.more.rect().bottomLeft()))

    def _refresh(self) -> None:
        viewed, result, choice = self._canvas.viewed, self._canvas.result, self._canvas.choice
        self.setVisible(result is not None)
        if viewed is None or result is None or not viewed.maps:
            return
        shown = choice.kind_in(viewed.maps)
        for kind, each in self.kinds.items():
            each.setVisible(kind in viewed.maps)
            each.setChecked(kind == shown)
        self.more.setEnabled(any(kind not in _MAIN_KINDS for kind in viewed.maps))
        self.more.setChecked(shown not in _MAIN_KINDS)
        self.side_by_side.setChecked(choice.side_by_side)
        self.hide_all.setChecked(choice.hidden)
        first = viewed.maps[shown][0]
        pins = [f"Pinned to {units.format_magnification(level.mpp)}" for level in result.tree]
        pinned = 0 if choice.pinned is None else min(choice.pinned + 1, len(pins))
        by_level = first.index >= 0
        unpinned = "Follow my zoom" if shown == MapKind.UNCERTAINTY else "Highest power"
        items = [unpinned, *pins] if by_level else ["Highest power"]
        self.level.set_items(items, pinned if by_level else 0)
        self.level.setEnabled(by_level and not choice.side_by_side)
        drawn = [first]
        if choice.side_by_side and not by_level:
            drawn += viewed.maps[MapKind.UNCERTAINTY]
        outlined = outlines_uncertain_patches(result, drawn[-1])
        self.legend.show_maps(drawn, viewed.source_of(first) or result, outlined)
        self.explore.setVisible(result.complete and bool(result.encoded))
        about_outlines = f" {_ABOUT_OUTLINES}" if outlined and by_level else ""
        self.description.show_text(first.description + about_outlines)
