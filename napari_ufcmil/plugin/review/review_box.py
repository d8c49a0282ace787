"""The reader's own diagnosis, note and patient id for the open slide."""

from functools import partial

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QGridLayout, QLineEdit, QPushButton, QWidget

from ...base.locations import REVIEWS
from ...reports.wording.vocabulary import capitalised
from ...reviews.diagnosis import diagnosis_label
from ...reviews.review import UNSURE
from ..common.keys import DIAGNOSIS_KEYS
from ..common.widgets import (
    GAP,
    SMALL_PRINT,
    WARNING_STYLE,
    Paragraph,
    column,
    heading,
    muted,
    row,
    text_field,
    toggle_button,
)
from ..worklist.controller import WorklistController
from .editor import ReviewEditor
from .save_status import SaveStatus

_LETTERS_PER_LINE = 52
_NOT_BLIND = "An answer for this slide has been on this screen, so yours does not count as blind."


class ReviewBox(QWidget):
    """A button for each diagnosis, two text fields, and where the review is saved."""

    def __init__(
        self, worklist: WorklistController, editor: ReviewEditor, saving: SaveStatus
    ) -> None:
        super().__init__()
        self._worklist, self._editor = worklist, editor
        self._review_id: int | None = None
        self._labels: dict[str, str] = {}
        self.verdicts: dict[str, QPushButton] = {}
        self.unsure = toggle_button(
            capitalised(UNSURE), editor.set_unsure, "No verdict: left out of training"
        )
        self.patient = QLineEdit(toolTip="Slides with the same patient id are one case")
        self.note = text_field("Note", lines=2)
        self.saved, self.warning = muted(Paragraph()), Paragraph(WARNING_STYLE + SMALL_PRINT)
        self._buttons = QWidget()
        self._grid = QGridLayout(self._buttons, spacing=GAP // 2)
        self._grid.setContentsMargins(0, 0, 0, 0)
        title = heading("Your diagnosis")
        top = row(title, self.patient, stretch=title)
        column(self, top, self._buttons, self.note, self.warning, self.saved, spacing=GAP)
        self.note.textChanged.connect(lambda: editor.type_text("note", self.note.toPlainText()))
        self.patient.textEdited.connect(partial(editor.type_text, "patient"))
        worklist.slide_changed.connect(self._refresh)
        worklist.list_changed.connect(self._refresh_status)
        saving.attempted.connect(self._refresh_status)
        self._refresh()

    def _refresh(self) -> None:
        slide = self._worklist.current
        self.setVisible(slide is not None)
        if slide is None:
            return
        editable = slide.review_id is not None
        for each in (self._buttons, self.patient, self.note):
            each.setEnabled(editable)
        labels = {
            name: diagnosis_label(name, self._worklist.classes, slide.is_of_nodes)
            for name in self._editor.verdict_choices
        }
        if [*labels.items()] != [*self._labels.items()]:
            self._make_buttons(labels)
        given = slide.review.verdict_among(self._worklist.classes)
        for name, each in self.verdicts.items():
            each.setChecked(name == given)
        self.unsure.setChecked(slide.review.unsure)
        # Setting a text empties the field's undo history, which must not reach another review.
        is_other, self._review_id = slide.review_id != self._review_id, slide.review_id
        note, patient = self._editor.text("note"), self._editor.text("patient")
        if is_other or self.note.toPlainText() != note:
            with QSignalBlocker(self.note):
                self.note.setPlainText(note)
        if is_other or self.patient.text() != patient:
            self.patient.setText(patient)
        self.patient.setPlaceholderText(slide.given_patient or "Patient id")
        self._refresh_status()

    def _make_buttons(self, labels: dict[str, str]) -> None:
        for old in self.verdicts.values():
            self._grid.removeWidget(old)
            old.hide()
            old.deleteLater()
        self._labels = labels
        self.verdicts = {
            name: toggle_button(label, partial(self._on_verdict, name), f"{name} (Ctrl+{n})")
            for n, (name, label) in enumerate(labels.items(), 1)
        }
        letters = sum(map(len, labels.values())) + len(UNSURE)
        widest = max(map(len, labels.values()))
        columns = 3 if letters < _LETTERS_PER_LINE else max(1, min(3, _LETTERS_PER_LINE // widest))
        for place, each in enumerate((*self.verdicts.values(), self.unsure)):
            each.setMinimumWidth(min(each.sizeHint().width(), 120))
            self._grid.addWidget(each, *divmod(place, columns))
            each.show()

    def _refresh_status(self) -> None:
        if (slide := self._worklist.current) is None:
            return
        spoiled = self._worklist.disclosure.blind and slide.sighted and not slide.review.blind
        self.warning.show_text(_NOT_BLIND * spoiled)
        keys = f"Ctrl+1 to {min(len(self.verdicts) + 1, DIAGNOSIS_KEYS)} diagnose and go on."
        if slide.review_shared:
            folder = slide.path.with_name(REVIEWS)
            self.saved.show_text(f"Saved beside the slide. {keys}", str(folder))
        else:
            self.saved.show_text(keys)

    def _on_verdict(self, name: str, checked: bool) -> None:
        self._editor.set_verdict(name if checked else None)
