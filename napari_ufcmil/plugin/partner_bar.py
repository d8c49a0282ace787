"""The buttons for a second slide, and the choice of that slide."""

from qtpy.QtWidgets import QListWidget, QWidget

from ..worklist.pairs import likely_partners, possible_partners
from ..worklist.views import SlideView
from .common.dialogs import Dialog
from .common.keys import with_key
from .common.style import icon_button
from .common.widgets import Paragraph, tool_row
from .controllers import Controllers
from .review.drawing import MATCH

_BESIDE, _MATCH = "Show another stain beside this slide", "Match points by hand"


class PartnerBar(QWidget):
    """One button where the slide has a likely partner. Two more follow while there is a pair."""

    def __init__(self, controllers: Controllers) -> None:
        super().__init__()
        self._worklist, self._partner = controllers.worklist, controllers.partner
        self._drawing, self._messages = controllers.drawing, controllers.messages
        self._canvas = controllers.canvas
        self.beside = icon_button("compare", with_key(_BESIDE, "beside"), self.toggle)
        self.flip = icon_button(
            "swap_horizontal", with_key("Flip between the two, in one pane", "flip"), self.flip_over
        )
        self.match = icon_button("map_marker_multiple_outline", _MATCH, self.toggle_matching)
        for each in (self.beside, self.match):
            each.setCheckable(True)
        tool_row(self, self.beside, self.flip, self.match, margin=0)
        worklist, partner = self._worklist, self._partner
        for signal in (worklist.regrouped, partner.changed, self._drawing.changed):
            signal.connect(self._refresh)
        partner.settled.connect(self._say_outcome)
        self._refresh()

    def toggle(self) -> None:
        """Show two panes; or, if they are shown, the open slide alone."""
        partner, viewport = self._partner, self._canvas.viewport
        if viewport and viewport.is_halved:
            partner.close()
        else:
            partner.show_both() if partner.slide else self.choose()
        self._refresh()

    def flip_over(self) -> None:
        self._partner.flip() if self._partner.slide else self.choose(two_panes=False)

    def toggle_matching(self) -> None:
        self._partner.show_both()
        self._drawing.toggle_tool(MATCH)

    def choose(self, two_panes: bool = True, always_ask: bool = False) -> None:
        """Show the case's one likely partner, or else ask which slide it is."""
        if (current := self._worklist.current) is None:
            return
        slides = possible_partners(current, self._worklist.disclosure.slides)
        if len(self._likely) == 1 and current.patient and not always_ask:
            self._partner.show(self._likely[0], two_panes)
        elif slides:
            self._ask(current, slides, two_panes)
        else:
            self._messages.mention("This patient has no other slide in the list.")

    @property
    def _likely(self) -> list[SlideView]:
        current = self._worklist.current
        return likely_partners(current, self._worklist.disclosure.slides) if current else []

    def _ask(self, current: SlideView, slides: list[SlideView], two_panes: bool) -> None:
        names = QListWidget()
        names.addItems([f"{each.name}  ({each.stain or 'H&E'})" for each in slides])
        names.setCurrentRow(0)
        text = Paragraph(text=f"Which slide is from the same block as {current.name}?")
        dialog = Dialog(self.window(), "Show a slide beside this one", text, names, accept="Show")
        names.itemDoubleClicked.connect(dialog.accept)
        dialog.accepted.connect(lambda: self._partner.show(slides[names.currentRow()], two_panes))
        dialog.open_once(440, 320)
        names.setFocus()

    def _say_outcome(self) -> None:
        partner, current = self._partner, self._worklist.current
        if not (partner.slide and current):
            return
        if partner.alignment is None:
            text = f"Could not align {partner.slide.name} with {current.name}."
            self._messages.mention(text, (_MATCH, self.toggle_matching))
        elif partner.slide.is_other_stain and not current.is_other_stain:
            offer = ("Go to its stained clusters", partner.open_partner)
            self._messages.mention(f"{partner.slide.name} is aligned.", offer)

    def _refresh(self) -> None:
        partner = self._partner
        self.beside.setVisible(bool(partner.slide or self._likely))
        self.beside.setChecked(partner.two_panes)
        for each in (self.flip, self.match):
            each.setVisible(partner.slide is not None)
        self.match.setChecked(self._drawing.tool == MATCH)
