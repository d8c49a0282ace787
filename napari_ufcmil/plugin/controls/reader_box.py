"""Who is reading, and whether the model's answers are hidden from her."""

from qtpy.QtWidgets import QCheckBox, QLineEdit, QWidget

from ..session import Session
from ..widgets import MESSAGE_STYLE, SMALL_PRINT, Text, button, plain_label, row, stack, tip

_LONGEST_NAME = 80
_QUESTION = (
    "Others have read these slides, so all answers are hidden for now. Type your name, and then "
    "tick “Read blind” or show the answers."
)


class ReaderBox(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.name = QLineEdit(maxLength=_LONGEST_NAME)
        self.name.setToolTip(tip("Your diagnoses and outlines are kept under this name"))
        self.blind = QCheckBox("Read blind")
        self.blind.setToolTip(
            tip(
                "Hide the model's and colleagues' answers, so that yours can calibrate and audit it"
            )
        )
        self.question = Text(MESSAGE_STYLE + SMALL_PRINT)
        self.reveal = button("Show the answers", lambda: session.set_blind(False))
        named = row(None, plain_label("Reader"), self.name, self.blind, stretch=self.name)
        stack(self, named, self.question, self.reveal)
        self.name.editingFinished.connect(self._named)
        self.name.returnPressed.connect(self.name.clearFocus)
        self.blind.clicked.connect(session.set_blind)
        session.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        if not self.name.isModified():
            self.name.setText(self._session.worklist.reader)
        undecided = self._session.undecided
        self.blind.setChecked(self._session.worklist.blind and not undecided)
        self.question.say(_QUESTION * undecided)
        self.reveal.setVisible(undecided)

    def _named(self) -> None:
        self.name.setModified(False)
        self._session.set_reader(self.name.text())
        self._refresh()
