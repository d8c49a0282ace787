"""Which map is shown, at which level, and how strongly."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMenu, QSlider, QWidget

from ...base import units
from ...reports.wording.words import in_her_words
from ...results.maps import PROBABILITY, SETS, TAUGHT, UNCERTAINTY, has_outlines
from ...results.summary import summarise
from ..session import Session
from ..widgets import SMALL_PRINT, Choice, Text, button, plain_label, row, stack
from .legend import Legend

_SWITCH = (UNCERTAINTY, PROBABILITY, SETS, TAUGHT)
_TERMS = {
    UNCERTAINTY: "Uncertainty: each patch's entropy",
    PROBABILITY: "Each patch's probability of lesion",
    SETS: "Conformal sets: suspicious, cannot exclude, and ruled out",
    TAUGHT: "The probability of lesion, as your outlines teach it",
}
_LOOKED_INTO = "Outlines show the doubt that went on to the next level."


class MapBox(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.kinds = {
            kind: button(
                in_her_words(kind), partial(self._choose, kind), f"{_TERMS[kind]} (U)", True
            )
            for kind in _SWITCH
        }
        for each in self.kinds.values():
            each.setMinimumWidth(40)
        self.more = button("…", None, "The other maps", checkable=True)
        self.more.setFixedWidth(30)
        self.menu = QMenu(self)
        self.more.clicked.connect(self._offer_more)
        self.level = Choice()
        self.side_by_side = button(
            "Side by side", self.set_side_by_side, "All resolutions (G)", True
        )
        self.hide_all = button("Hide", self.set_hidden, "Show the bare tissue (H)", True)
        self.opacity = QSlider(Qt.Orientation.Horizontal, minimum=10, maximum=100, value=100)
        self.opacity.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.explore = button(
            "Analyse this region at full resolution",
            session.explore_view,
            "All tissue in view, for the maps. The verdict and what is suspicious stay.",
        )
        self.legend, self.description = Legend(), Text(SMALL_PRINT)
        stack(
            self,
            row(None, *self.kinds.values()),
            row(None, self.level, self.side_by_side, self.hide_all, self.more, stretch=self.level),
            row(None, plain_label("Opacity"), self.opacity),
            self.explore,
            self.legend,
            self.description,
        )
        self.level.activated.connect(
            lambda index: session.choose_map(pinned=index - 1 if index else None)
        )
        self.opacity.valueChanged.connect(lambda value: session.choose_map(opacity=value / 100))
        session.map_changed.connect(self._refresh)
        self._refresh()

    def next_kind(self) -> None:
        if viewed := self._session.viewed:
            kinds = [kind for kind in _SWITCH if kind in viewed.maps] or [UNCERTAINTY]
            shown = self._session.choice.kind_in(viewed.maps)
            self._choose(kinds[(kinds.index(shown) + 1) % len(kinds) if shown in kinds else 0])

    def set_hidden(self, hidden: bool) -> None:
        self._session.choose_map(hidden=hidden)

    def set_side_by_side(self, on: bool) -> None:
        if self._session.result:
            self._session.choose_map(side_by_side=on, hidden=False)

    def _choose(self, kind: str, _checked: bool = True) -> None:
        self._session.choose_map(kind=kind, hidden=False)

    def _offer_more(self) -> None:
        self._refresh()  # the click alone chooses nothing
        self.menu.clear()
        for kind in self._session.viewed.maps if self._session.viewed else ():
            if kind not in _SWITCH:
                self.menu.addAction(in_her_words(kind), partial(self._choose, kind))
        self.menu.popup(self.more.mapToGlobal(self.more.rect().bottomLeft()))

    def _refresh(self) -> None:
        viewed, result, choice = self._session.viewed, self._session.result, self._session.choice
        self.setVisible(result is not None)
        if viewed is None or result is None or not viewed.maps:
            return
        shown = choice.kind_in(viewed.maps)
        for kind, each in self.kinds.items():
            each.setVisible(kind in viewed.maps)
            each.setChecked(kind == shown)
        self.more.setEnabled(any(kind not in _SWITCH for kind in viewed.maps))
        self.more.setChecked(shown not in _SWITCH)
        self.side_by_side.setChecked(choice.side_by_side)
        self.hide_all.setChecked(choice.hidden)
        first = viewed.maps[shown][0]
        pins = [f"Pinned to {units.power(level.mpp)}" for level in result.tree]
        pinned = 0 if choice.pinned is None else min(choice.pinned + 1, len(pins))
        by_level = first.index >= 0
        unpinned = "Follow my zoom" if shown == UNCERTAINTY else "Highest power"
        self.level.offer([unpinned, *pins] if by_level else ["Highest power"], pinned * by_level)
        self.level.setEnabled(by_level and not choice.side_by_side)
        drawn = [first, *(viewed.maps[UNCERTAINTY] if choice.side_by_side and not by_level else ())]
        outlined = has_outlines(result, drawn[-1])
        self.legend.show_maps(drawn, viewed.source_of(first) or result, outlined)
        self.explore.setVisible(result.complete and bool(result.encoded))
        summary = summarise(result) if shown == SETS else None
        text = f"{summary.flags} {summary.ruled_out}" if summary else first.description
        self.description.say_plainly(f"{text} {_LOOKED_INTO}" if outlined and by_level else text)
