"""The dialog in which the picked slides are grouped as one patient's case."""

from qtpy.QtWidgets import QLineEdit

from ...base.errors import short_list
from ..common.dialogs import Dialog
from ..common.widgets import Paragraph
from ..worklist.slide_list import SlideList
from .editor import ReviewEditor


def ask_for_patient(slide_list: SlideList, editor: ReviewEditor) -> None:
    slides = slide_list.picked
    text = Paragraph(
        text=f"The patient of {short_list([slide.name for slide in slides])}.\n"
        "To pick more slides in the list, click them with Ctrl or Shift held."
    )
    present = next((slide.patient for slide in slides if slide.patient), "")
    patient = QLineEdit(present, placeholderText="Patient id")
    dialog = Dialog(slide_list.window(), "Group as one case", text, patient, accept="Group")
    dialog.accepted.connect(lambda: editor.set_patient(slides, patient.text()))
    dialog.accepted.connect(slide_list.clear_picked)
    dialog.open_once(440)
    patient.setFocus()
    patient.selectAll()
