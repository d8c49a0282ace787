"""The card for which map is shown, at which level and at what opacity."""

from functools import partial

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QFormLayout, QWidget

from ...base import units
from ...reports.wording.maps import MapKind, describe_map, map_label
from ..canvas.controller import CanvasController
from ..canvas.map_choice import FOLLOW_THE_ZOOM
from ..common.cards import Card
from ..common.keys import with_key
from ..common.widgets import DropDown, Paragraph, button, muted, row, slider, toggle_button
from ..worklist.controller import WorklistController

# The kinds of map that have a button, with its tooltip
_MAIN_KINDS = {
    MapKind.COMBINED: "Suspicion and doubt together",
    MapKind.UNCERTAINTY: with_key("Uncertainty: each patch's entropy", "unsure_map"),
    MapKind.PROBABILITY: with_key("Each patch's probability of lesion", "probability_map"),
}
_TAUGHT = " Your marks have changed what looks like lesion and the doubt, with no guarantee."
_NO_OTHER = "Other maps"


class MapCard(Card):
    """A button for each main kind of map, a list of the others, and what the map promises."""

    def __init__(
        self, area: QWidget, canvas: CanvasController, worklist: WorklistController
    ) -> None:
        super().__init__(area, 400)
        self._canvas = canvas
        self._other_kinds: list[str] = []
        self.kinds = {
            kind: toggle_button(map_label(kind), partial(self._choose, kind), hint)
            for kind, hint in _MAIN_KINDS.items()
        }
        self.others, self.level = DropDown(), DropDown()
        self.opacity = slider(10, 100, lambda value: canvas.choose_map(opacity=value / 100))
        self.side_by_side = toggle_button(
            "Side by side",
            lambda on: canvas.choose_map(side_by_side=on, hidden=False),
            with_key("All magnifications", "side_by_side"),
        )
        self.hide_all = toggle_button(
            "Hide",
            lambda on: canvas.choose_map(hidden=on),
            with_key("Show the bare tissue", "hide"),
        )
        self.explore = button(
            "Analyse this region at full resolution",
            worklist.explore_visible,
            "All tissue in view, for the maps. The verdict and what is suspicious stay.",
        )
        self.description = muted(Paragraph())
        rows = QFormLayout(form := QWidget())
        rows.setContentsMargins(0, 0, 0, 0)
        rows.addRow("Level", self.level)
        rows.addRow("Opacity", self.opacity)
        modes = row(self.others, self.side_by_side, self.hide_all, stretch=self.others)
        self.add(self.description, row(*self.kinds.values()), modes, form, self.explore)
        self.others.activated.connect(
            lambda n: self._choose([MapKind.COMBINED, *self._other_kinds][n])
        )
        self.level.activated.connect(lambda n: canvas.choose_map(pinned=n - 1 if n else None))
        canvas.map_changed.connect(self._refresh)

    def open(self) -> None:
        super().open()
        self._refresh()

    def _choose(self, kind: str, _checked: bool = True) -> None:
        self._canvas.choose_map(kind=kind, hidden=False)

    def _refresh(self) -> None:
        maps, choice = self._canvas.maps, self._canvas.choice
        if maps is None or not self.isVisible():
            self.hide()
            return
        shown, result = choice.kind_in(maps), maps.result
        for kind, each in self.kinds.items():
            each.setChecked(kind == shown)
        self._other_kinds = others = [kind for kind in maps.by_kind if kind not in _MAIN_KINDS]
        labels = [_NO_OTHER, *map(map_label, others)]
        self.others.set_items(labels, others.index(shown) + 1 if shown in others else 0)
        for index, technical_name in enumerate(others, 1):
            self.others.setItemData(index, str(technical_name), Qt.ItemDataRole.ToolTipRole)
        self.others.setEnabled(bool(others))
        self.side_by_side.setChecked(choice.side_by_side)
        self.hide_all.setChecked(choice.hidden)
        with QSignalBlocker(self.opacity):
            self.opacity.setValue(round(100 * choice.opacity))
        first = maps.by_kind[shown][0]
        pins = [f"Pinned to {units.format_magnification(level.mpp)}" for level in result.tree]
        pinned = 0 if choice.pinned is None else min(choice.pinned + 1, len(pins))
        by_level = first.index >= 0
        unpinned = "Follow my zoom" if shown in FOLLOW_THE_ZOOM else "Highest power"
        self.level.set_items([unpinned, *pins * by_level], pinned * by_level)
        self.level.setEnabled(by_level and not choice.side_by_side)
        self.explore.setVisible(result.complete and bool(result.encoded))
        source = result if shown == MapKind.COMBINED else maps.source_of(first)
        caveat = _TAUGHT * (shown == MapKind.COMBINED and maps.corrects)
        self.description.show_text(describe_map(first.kind, source) + caveat)
