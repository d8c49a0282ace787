"""The reader's name, and the switch for a blind read."""

from qtpy.QtWidgets import QCheckBox, QLineEdit, QWidget

from ..common.dialogs import Dialog
from ..common.style import INK, WARNING_INK, icon, icon_button
from ..common.widgets import SMALL_PRINT, Paragraph, plain_label, row
from .controller import WorklistController

_LONGEST_NAME, _LONGEST_SHOWN = 80, 14
_ABOUT_BLIND = (
    "Hides the model's and colleagues' answers, so that yours can calibrate and audit it."
)


class ReaderDialog(Dialog):
    """Sets who is reading and whether blind. `opener` says both, and is placed by the layout."""

    def __init__(self, parent: QWidget, worklist: WorklistController) -> None:
        self.name, self.blind = QLineEdit(maxLength=_LONGEST_NAME), QCheckBox("Read blind")
        named = row(plain_label("Your name"), self.name, stretch=self.name)
        about_name = Paragraph(SMALL_PRINT, "Your diagnoses and outlines are kept under it.")
        parts = (named, about_name, self.blind, Paragraph(SMALL_PRINT, _ABOUT_BLIND))
        super().__init__(parent, "Reader", *parts)
        self._worklist = worklist
        self.opener = icon_button("account", "Your name, and reading blind", self.bring_up)
        self.opener.setStyleSheet("text-align: left; padding: 0;")
        self.resize(380, 0)
        self.name.editingFinished.connect(self._on_name_typed)
        self.blind.clicked.connect(self._on_blind_clicked)
        worklist.reader_changed.connect(self._refresh)
        self._refresh()

    def bring_up(self) -> None:
        super().bring_up()
        self.name.setFocus()
        self.name.selectAll()

    def _refresh(self) -> None:
        disclosure = self._worklist.disclosure
        name, blind = disclosure.reader, disclosure.blind and not disclosure.undecided
        if not self.name.isModified():
            self.name.setText(name)
        self.blind.setChecked(blind)
        short = name if len(name) <= _LONGEST_SHOWN else f"{name[: _LONGEST_SHOWN - 1]}…"
        self.opener.setText(short.replace("&", "&&") + ", blind" * blind)
        self.opener.setIcon(icon("eye_off", WARNING_INK) if blind else icon("account", INK))

    def _on_name_typed(self) -> None:
        self.name.setModified(False)
        self._worklist.set_reader(self.name.text())
        self._refresh()

    def _on_blind_clicked(self, blind: bool) -> None:
        self._on_name_typed()  # or the new reader's choice would be taken as the last one's
        self._worklist.set_blind(blind)
