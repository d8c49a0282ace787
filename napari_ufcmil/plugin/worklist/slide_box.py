"""The open slide's name and scale, and the prompt for a scale that is unknown."""

from qtpy.QtWidgets import QCheckBox, QLineEdit, QWidget

from ...base.errors import UfcmilError
from ...slide.colour import describe_colour
from ...slide.slide import WholeSlide
from ..canvas.controller import CanvasController
from ..common.messages import Messages
from ..common.widgets import (
    BOLD,
    SMALL_PRINT,
    WARNING_STYLE,
    Paragraph,
    button,
    column,
    plain_label,
    row,
)
from .controller import WorklistController

_ORIGINS = {"file": "from the file", "objective": "estimated", "given": "as given"}


class SlideBox(QWidget):
    """The field for the scale. `title`, with the name and arrows, is placed by the layout."""

    def __init__(
        self, worklist: WorklistController, canvas: CanvasController, messages: Messages
    ) -> None:
        super().__init__()
        self._worklist, self._canvas, self._messages = worklist, canvas, messages
        self._described: WholeSlide | None = None
        self.name = Paragraph(BOLD + "font-size: 14px;")
        self.previous = button("◀", lambda: worklist.step(-1), "Previous slide (K)")
        self.next = button("▶", lambda: worklist.step(1), "Next slide (J)")
        for arrow in (self.previous, self.next):
            arrow.setFixedWidth(30)
        self.title = row(self.name, self.previous, self.next, stretch=self.name)
        self.prompt, self.facts = Paragraph(WARNING_STYLE), Paragraph(SMALL_PRINT)
        self.for_all = QCheckBox("Also for the other slides without a scale")
        self.scale = QLineEdit(maximumWidth=64)
        self.scale.setToolTip("µm per pixel. Type another if the file's is wrong.")
        self._scale_row = row(plain_label("Scale"), self.scale, self.facts, stretch=self.facts)
        column(self, self.prompt, self.for_all, self._scale_row)
        self.scale.returnPressed.connect(self._on_scale_typed)
        self.scale.editingFinished.connect(self._discard_typing)
        worklist.slide_changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        current, viewed = self._worklist.current, self._canvas.viewed
        slide = viewed.slide if viewed else None
        self.setVisible(current is not None)
        self.title.setVisible(current is not None)
        self.name.show_text(current.name if current else "")
        self._scale_row.setVisible(slide is not None)
        unknown = slide is not None and slide.scale.mpp is None
        self.for_all.setVisible(unknown and len(self._worklist.disclosure.slides) > 1)
        self.prompt.show_text(
            f"The scale is unknown: {slide.scale.note}. Type its µm per pixel below and press "
            "Enter: about 0.5 for a 20x scan, 0.25 for 40x."
            if slide and unknown
            else ""
        )
        if slide and slide is not self._described:
            own = slide.with_mpp(None).scale
            self.scale.setText("" if slide.scale.mpp == own.mpp else f"{slide.scale.mpp:g}")
            self.scale.setPlaceholderText(f"{own.mpp:.4g}" if own.mpp else "?")
            origin = f" {_ORIGINS[slide.scale.origin]}" if slide.scale.mpp else ""
            colour = describe_colour(slide.source.info)
            self.facts.show_text(f"µm/px{origin} · {colour}", slide.scale.note or "")
        self._described = slide

    def _discard_typing(self) -> None:
        """Show the scale that is in use again, since only Enter sets a new one."""
        self._described = None
        self._refresh()

    def _on_scale_typed(self) -> None:
        if self.scale.isModified():
            self.scale.setModified(False)
            with self._messages.reporting():
                also_unscaled = self.for_all.isVisible() and self.for_all.isChecked()
                self._worklist.set_scale(_parse_scale(self.scale.text().strip()), also_unscaled)
                self.scale.clearFocus()


def _parse_scale(text: str) -> float | None:
    try:
        return float(text.replace(",", ".")) if text else None
    except ValueError as error:
        raise UfcmilError(f"The scale “{text}” is not a number. Type one such as 0.5.") from error
