"""The reader's name, and the switch for a blind read."""

from qtpy.QtWidgets import QCheckBox, QLineEdit, QWidget

from ..common.widgets import (
    MESSAGE_STYLE,
    SMALL_PRINT,
    Paragraph,
    button,
    column,
    plain_label,
    row,
    tooltip,
)
from .controller import WorklistController

_LONGEST_NAME = 80
_BLIND_HINT = "Hide the model's and colleagues' answers, so that yours can calibrate and audit it"
_QUESTION = (
    "Others have read these slides, so all answers are hidden for now. Type your name, and then "
    "tick “Read blind” or show the answers."
)


class ReaderBox(QWidget):
    """Sets who is reading and whether blind, and asks that of a folder's second reader."""

    def __init__(self, worklist: WorklistController) -> None:
        super().__init__()
        self._worklist = worklist
        self.name = QLineEdit(maxLength=_LONGEST_NAME)
        self.name.setToolTip(tooltip("Your diagnoses and outlines are kept under this name"))
        self.blind = QCheckBox("Read blind", toolTip=tooltip(_BLIND_HINT))
        self.question = Paragraph(MESSAGE_STYLE + SMALL_PRINT)
        self.reveal = button("Show the answers", lambda: worklist.set_blind(False))
        named = row(plain_label("Reader"), self.name, self.blind, stretch=self.name)
        column(self, named, self.question, self.reveal)
        self.name.editingFinished.connect(self._on_name_typed)
        self.name.returnPressed.connect(self.name.clearFocus)
        self.blind.clicked.connect(worklist.set_blind)
        worklist.reader_changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        disclosure = self._worklist.disclosure
        if not self.name.isModified():
            self.name.setText(disclosure.reader)
        self.blind.setChecked(disclosure.blind and not disclosure.undecided)
        self.question.show_text(_QUESTION if disclosure.undecided else "")
        self.reveal.setVisible(disclosure.undecided)

    def _on_name_typed(self) -> None:
        self.name.setModified(False)
        self._worklist.set_reader(self.name.text())
        self._refresh()
