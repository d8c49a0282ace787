"""The dialog for the open slide's scale."""

from qtpy.QtWidgets import QCheckBox, QLineEdit, QWidget

from ...base.errors import UfcmilError
from ...slide.colour import describe_colour
from ..canvas.controller import CanvasController
from ..common.dialogs import Dialog
from ..common.widgets import ERROR_STYLE, SMALL_PRINT, Paragraph, plain_label, row
from .controller import WorklistController

_ORIGINS = {"file": "from the file", "objective": "estimated", "given": "as given"}
_ADVICE = (
    "Look it up in the scanner's software: about 0.5 for a 20x scan, and 0.25 for 40x. A wrong "
    "scale gives a wrong result that looks right. An empty field means the file's own."
)


class ScaleDialog(Dialog):
    """Shows where the scale comes from, and takes another."""

    def __init__(
        self, parent: QWidget, worklist: WorklistController, canvas: CanvasController
    ) -> None:
        self.facts, self.error = Paragraph(), Paragraph(ERROR_STYLE)
        self.scale = QLineEdit()
        self.for_all = QCheckBox("Also for the other slides without a scale")
        field = row(plain_label("µm per pixel"), self.scale, stretch=self.scale)
        parts = (self.facts, field, Paragraph(SMALL_PRINT, _ADVICE), self.for_all, self.error)
        super().__init__(parent, "Scale", *parts, accept="Set")
        self._worklist, self._canvas = worklist, canvas
        self.resize(420, 0)
        worklist.slide_closing.connect(self.reject, check_nargs=False)

    def bring_up(self) -> None:
        if not (self._canvas.viewed and self._worklist.current):
            return
        slide = self._canvas.viewed.slide
        scale, own = slide.scale, slide.with_mpp(None).scale
        self.scale.setText("" if scale.mpp == own.mpp else f"{scale.mpp:g}")
        self.scale.setPlaceholderText(f"{own.mpp:.4g}" if own.mpp else "")
        known = f"{scale.mpp:.4g} µm/px, {_ORIGINS[scale.origin]}" if scale.mpp else "No scale"
        facts = (self._worklist.current.name, known, scale.note, describe_colour(slide.source.info))
        self.facts.show_text(" · ".join(filter(None, facts)))
        self.for_all.setVisible(not scale.mpp and len(self._worklist.disclosure.slides) > 1)
        self.error.show_text("")
        super().bring_up()
        self.scale.setFocus()
        self.scale.selectAll()

    def accept(self) -> None:
        also_unscaled = self.for_all.isVisible() and self.for_all.isChecked()
        try:
            self._worklist.set_scale(_parse_scale(self.scale.text().strip()), also_unscaled)
        except UfcmilError as error:
            self.error.show_text(str(error))
        else:
            super().accept()


def _parse_scale(text: str) -> float | None:
    try:
        return float(text.replace(",", ".")) if text else None
    except ValueError as error:
        raise UfcmilError(f"The scale “{text}” is not a number. Type one such as 0.5.") from error
