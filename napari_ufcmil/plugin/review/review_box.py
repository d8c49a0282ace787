"""The reader's own diagnosis, note and patient id for the open slide."""

from functools import partial

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QGridLayout, QLineEdit, QPushButton, QWidget

from ...base.locations import REVIEWS
from ...reviews.history import describe_conflicts
from ...reviews.review import UNSURE
from ..common.keys import VERDICT_KEYS
from ..common.widgets import (
    ERROR_STYLE,
    SMALL_PRINT,
    WARNING_STYLE,
    Paragraph,
    button,
    column,
    heading,
    row,
    text_field,
    toggle_button,
)
from ..worklist.controller import WorklistController
from .editor import ReviewEditor
from .save_status import SaveStatus

_LETTERS_PER_LINE = 39
_ONLY_HERE = (
    "The slide's folder cannot be written, so this review is saved only on this computer. "
    "It goes beside the slide as soon as it can."
)
_NOT_BLIND = "An answer for this slide has been on this screen, so yours does not count as blind."
_EARLIER_SCAN = "An earlier scan of this name has a review, which is not shown."


class ReviewBox(QWidget):
    """A button for each diagnosis, two text fields, and where the review is saved."""

    def __init__(
        self, worklist: WorklistController, editor: ReviewEditor, saving: SaveStatus
    ) -> None:
        super().__init__()
        self._worklist, self._editor = worklist, editor
        self._review_id: int | None = None
        self.verdicts: dict[str, QPushButton] = {}
        self.unsure = toggle_button(UNSURE, editor.set_unsure, "No verdict: left out of training")
        self.patient = QLineEdit(toolTip="Slides with the same patient id are one case")
        self.note = text_field("Note (Esc returns to the slide)", lines=2)
        self.saved, self.error = Paragraph(SMALL_PRINT), Paragraph(ERROR_STYLE)
        self.warning = Paragraph(WARNING_STYLE + SMALL_PRINT)
        self.keep = button(
            "Keep what is shown", editor.keep_shown_values, "The other stays in the history"
        )
        self._buttons = QWidget()
        self._grid = QGridLayout(self._buttons, spacing=3)
        self._grid.setContentsMargins(0, 0, 0, 0)
        title = heading("Your diagnosis")
        inputs = (row(title, self.patient, stretch=title), self._buttons, self.note)
        column(self, *inputs, self.saved, self.warning, self.keep, self.error)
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
        if (names := self._editor.verdict_choices) != tuple(self.verdicts):
            self._make_buttons(names)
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
        self.patient.setPlaceholderText(slide.given_patient or "Patient id (optional)")
        self.error.show_text(slide.review_problem if editable or slide.path.exists() else "")
        self._refresh_status()

    def _make_buttons(self, names: tuple[str, ...]) -> None:
        for old in self.verdicts.values():
            self._grid.removeWidget(old)
            old.hide()
            old.deleteLater()
        self.verdicts = {
            name: toggle_button(name, partial(self._on_verdict, name), name) for name in names
        }
        columns = min(3, max(1, _LETTERS_PER_LINE // (max(map(len, names)) + 1)))
        for place, each in enumerate((*self.verdicts.values(), self.unsure)):
            each.setMinimumWidth(40)
            self._grid.addWidget(each, *divmod(place, columns))
            each.show()

    def _refresh_status(self) -> None:
        if (slide := self._worklist.current) is None:
            return
        review, blind = slide.review, self._worklist.disclosure.blind
        warnings = {
            _ONLY_HERE: slide.review_only_here,
            _NOT_BLIND: blind and slide.sighted and not review.blind,
            _EARLIER_SCAN: slide.has_earlier_scan,
        }
        lines = [*describe_conflicts(review), *filter(warnings.get, warnings)]
        self.warning.show_text("\n".join(lines))
        self.keep.setVisible(bool(review.conflicts))
        keys = f"Ctrl+1 to {min(len(self.verdicts) + 1, len(VERDICT_KEYS))}: diagnose, go on."
        if slide.review_shared:
            folder = slide.path.with_name(REVIEWS)
            self.saved.show_text(f"Saved beside the slide. {keys}", str(folder))
        else:
            self.saved.show_text(keys)

    def _on_verdict(self, name: str, checked: bool) -> None:
        self._editor.set_verdict(name if checked else None)
