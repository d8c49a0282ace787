"""The open slide's name and scale, and the prompt for a scale that is unknown."""

from qtpy.QtWidgets import QCheckBox, QLineEdit, QWidget

from ...base.errors import UfcmilError
from ...reviews.entry import Entry
from ...slide.colour import describe_colour
from ...slide.slide import Slide, open_slide
from ..session import Session
from ..widgets import SMALL_PRINT, WARNING_STYLE, Text, button, plain_label, row, stack, tip


class SlideBox(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._shown: Slide | None = None
        self.name = Text("font-weight: bold; font-size: 14px;")
        self.previous = button("◀", lambda: session.step(-1), "Previous slide (K)")
        self.next = button("▶", lambda: session.step(1), "Next slide (J)")
        self.prompt = Text(WARNING_STYLE)
        self.scale = QLineEdit(maximumWidth=64)
        self.scale.setToolTip("µm per pixel. Type another if the file's is wrong.")
        self.facts = Text(SMALL_PRINT)
        self.for_all = QCheckBox("Also for the other slides without a scale")
        self._scale_row = row(
            None, plain_label("Scale"), self.scale, self.facts, stretch=self.facts
        )
        self.title = row(None, self.name, self.previous, self.next, stretch=self.name)
        for arrow in (self.previous, self.next):
            arrow.setFixedWidth(30)
        stack(self, self.prompt, self.for_all, self._scale_row)
        self.scale.returnPressed.connect(self._scale_typed)
        self.scale.editingFinished.connect(self._drop_typing)
        session.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        entry, viewed = self._session.entry, self._session.viewed
        slide = viewed.slide if viewed else None
        self.setVisible(entry is not None)
        self.title.setVisible(entry is not None)
        self.name.say(entry.name if entry else "")
        self._scale_row.setVisible(slide is not None)
        unknown = slide is not None and slide.scale.mpp is None
        self.for_all.setVisible(unknown and len(self._session.worklist.entries) > 1)
        self.prompt.say(
            f"The scale is unknown: {slide.scale.note}. Type its µm per pixel below and press "
            "Enter: about 0.5 for a 20x scan, 0.25 for 40x."
            if slide and unknown
            else ""
        )
        if slide and slide is not self._shown:
            own = slide.with_mpp(None).scale
            self.scale.setText("" if slide.scale.mpp == own.mpp else f"{slide.scale.mpp:g}")
            self.scale.setPlaceholderText(f"{own.mpp:.4g}" if own.mpp else "?")
            origins = {"file": "from the file", "objective": "estimated", "given": "as given"}
            origin = f" {origins[slide.scale.origin]}" if slide.scale.mpp else ""
            self.facts.say(f"µm/px{origin} · {describe_colour(slide.source.info)}")
            self.facts.setToolTip(tip(slide.scale.note) if slide.scale.note else "")
        self._shown = slide

    def _drop_typing(self) -> None:
        """Show the scale that is in use again, since only Enter sets a new one."""
        self._shown = None
        self._refresh()

    def _scale_typed(self) -> None:
        entry, text = self._session.entry, self.scale.text().strip()
        if entry is None or not self.scale.isModified():
            return
        self.scale.setModified(False)
        with self._session.reporting():
            try:
                mpp = float(text.replace(",", ".")) if text else None
            except ValueError as error:
                raise UfcmilError(
                    f"The scale “{text}” is not a number. Type one such as 0.5."
                ) from error
            shared = self.for_all.isVisible() and self.for_all.isChecked()
            others = [
                c
                for c in self._session.worklist.entries
                if shared and c is not entry and _lacks_scale(c)
            ]
            self._session.set_scale(mpp, [entry, *others])
            self.scale.clearFocus()


def _lacks_scale(entry: Entry) -> bool:
    try:
        with open_slide(entry.path, entry.given_mpp) as slide:
            return slide.scale.mpp is None
    except UfcmilError:
        return False
